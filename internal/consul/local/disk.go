package local

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"runtime"

	"github.com/fxamacker/cbor/v2"
	"github.com/google/renameio/v2/maybe"
	"github.com/hashicorp/go-hclog"

	"muster/internal/consul/check"
)

const (
	diskVersion  = 1
	diskSuffix   = ".entry"
	outdatedMark = "results-outdated"
)

var (
	errVersion = errors.New("another version of Muster wrote it")
	// Names and notes are bytes, and one request can hold more tags than the default limit.
	decoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: 1 << 24, MaxMapPairs: 1 << 24}.DecMode()
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()
)

// A disk keeps what config files cannot bring back: entries from the API, and
// the results of checks. With no directory it keeps nothing.
type disk struct{ dir string }

// A unit names one file: a service with all its checks, so that it never comes
// back without them and seems healthy, or else one check of the node.
type unit struct{ serviceID, checkID string }

func unitOf(m *monitor) unit {
	if m.ServiceID != "" {
		return unit{serviceID: m.ServiceID}
	}
	return unit{checkID: m.ID}
}

// A record is the content of a unit's file.
type record struct {
	Service *service // nil if it comes from a config file
	Checks  []*monitor
	// Current says that the file is rewritten when a check's status changes. The last release did that for TTL checks only.
	Current bool `cbor:",omitempty"`
}

type envelope struct {
	Version  int
	Checksum uint32
	Record   []byte
}

func (e *entries) record(u unit) (rec record) {
	checks := e.checksOf[u.serviceID]
	if u.serviceID == "" {
		checks = []*monitor{e.checks[u.checkID]}
	}
	for _, m := range checks {
		if m != nil && unitOf(m) == u {
			rec.Checks = append(rec.Checks, m)
		}
	}
	if s := e.services[u.serviceID]; s != nil && !s.FromFile {
		rec.Service = s
	}
	return rec
}

// touched returns the units in which two sets differ.
func touched(before, after *entries) map[unit]bool {
	units := map[unit]bool{}
	for _, sets := range [][2]*entries{{before, after}, {after, before}} {
		for id, s := range sets[0].services {
			if sets[1].services[id] != s {
				units[unit{serviceID: id}] = true
			}
		}
		for id, m := range sets[0].checks {
			if sets[1].checks[id] != m {
				units[unitOf(m)] = true
			}
		}
	}
	return units
}

// sameEntries reports whether two records differ at most in results, and in what config files bring back.
func (rec record) sameEntries(other record) bool {
	fromAPI := func(checks []*monitor) (definitions []check.Definition) {
		for _, m := range checks {
			if !m.FromFile {
				definitions = append(definitions, m.Definition)
			}
		}
		return definitions
	}
	return rec.Service == other.Service && reflect.DeepEqual(fromAPI(rec.Checks), fromAPI(other.Checks))
}

// markOutdated says that the saved results are not the latest. An empty file fits on a full disk.
func (d disk) markOutdated() error {
	return os.WriteFile(filepath.Join(d.dir, outdatedMark), nil, 0o600)
}

func (d disk) clearOutdated() error { return os.RemoveAll(filepath.Join(d.dir, outdatedMark)) }

func (d disk) outdated() bool {
	_, err := os.Stat(filepath.Join(d.dir, outdatedMark))
	return d.dir != "" && err == nil
}

func (d disk) write(u unit, rec record) error {
	if d.dir == "" {
		return nil
	}
	path := filepath.Join(d.dir, fmt.Sprintf("%x%s", sha256.Sum256([]byte(u.serviceID+"\x00"+u.checkID)), diskSuffix))
	if rec.Service == nil && rec.Checks == nil {
		if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		return d.flush()
	}
	for i, m := range rec.Checks {
		if m.FromFile { // only its result is needed, and its token stays in the config file
			brief := check.Definition{ID: m.ID, ServiceID: m.ServiceID, TTL: m.TTL}
			rec.Checks[i] = &monitor{Definition: brief, FromFile: true, Kind: m.kind(), Result: m.Result, Expires: m.Expires}
		}
	}
	rec.Current = true
	body, err := encoding.Marshal(rec)
	if err == nil {
		body, err = encoding.Marshal(envelope{diskVersion, crc32.ChecksumIEEE(body), body})
	}
	if err == nil {
		err = maybe.WriteFile(path, body, 0o600)
	}
	if err != nil {
		return err
	}
	return d.flush()
}

// flush makes a rename or a removal durable. Windows cannot sync a directory.
func (d disk) flush() error {
	if runtime.GOOS == "windows" {
		return nil
	}
	dir, err := os.Open(d.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// load returns the saved entries, not yet indexed. It sets a damaged file aside.
func (d disk) load(logger hclog.Logger) (*entries, error) {
	saved := new(entries).clone()
	if d.dir == "" {
		return saved, nil
	}
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return nil, err
	}
	files, err := os.ReadDir(d.dir)
	if err != nil {
		return nil, err
	}
	outdated := d.outdated()
	for _, file := range files {
		path := filepath.Join(d.dir, file.Name())
		if filepath.Ext(path) != diskSuffix {
			continue
		}
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		rec, err := decodeRecord(content)
		if errors.Is(err, errVersion) {
			return nil, fmt.Errorf("read %s: %w", path, err)
		} else if err != nil {
			logger.Error("a saved service or check is damaged, and must be registered again", "file", path+".damaged",
				"error", errors.Join(err, os.Rename(path, path+".damaged")))
			continue
		}
		if rec.Service != nil {
			saved.services[rec.Service.Row.ID] = rec.Service
		}
		for _, m := range rec.Checks {
			m.restore(rec.Current, outdated)
			saved.checks[m.ID] = m
			if m.ServiceID != "" && saved.services[m.ServiceID] == nil {
				// A stand-in, which the config files replace, or drop with its checks.
				saved.services[m.ServiceID] = &service{FromFile: true}
			}
		}
	}
	return saved, nil
}

func decodeRecord(content []byte) (rec record, err error) {
	var outer envelope
	switch err := decoding.Unmarshal(content, &outer); {
	case err != nil:
		return rec, err
	case outer.Record == nil || outer.Version == 0 || outer.Checksum != crc32.ChecksumIEEE(outer.Record):
		return rec, errors.New("its checksum is wrong")
	case outer.Version != diskVersion:
		return rec, fmt.Errorf("%w: its format is %d, and this build reads %d", errVersion, outer.Version, diskVersion)
	}
	err = decoding.Unmarshal(outer.Record, &rec)
	return rec, err
}
