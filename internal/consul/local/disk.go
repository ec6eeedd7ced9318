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

	"github.com/fxamacker/cbor/v2"
	"github.com/google/renameio/v2/maybe"
	"github.com/hashicorp/go-hclog"

	"muster/internal/consul/check"
	"muster/internal/lib/syncdir"
)

const (
	diskVersion  = 1
	diskSuffix   = ".entry"
	outdatedMark = "results-outdated"
)

var (
	errVersion = errors.New("another version of Muster wrote it")
	// Names and notes need not be UTF-8, and one request can hold more tags than the default limit.
	decoding, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxArrayElements: 1 << 24, MaxMapPairs: 1 << 24}.DecMode()
	encoding, _ = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()
)

// A disk keeps what config files cannot bring back: entries from the API, and
// the results of checks. With no directory it keeps nothing.
type disk struct{ dir string }

// A fileKey names one file. A file holds one check of the node, or a service with all its
// checks, so that the service never comes back without them and seems healthy.
type fileKey struct{ serviceID, checkID string }

func fileKeyOf(chk *checkEntry) fileKey {
	if chk.ServiceID != "" {
		return fileKey{serviceID: chk.ServiceID}
	}
	return fileKey{checkID: chk.ID}
}

// A record is the content of one file.
type record struct {
	Service *serviceEntry // nil if it comes from a config file
	Checks  []*checkEntry
	// Current says that the file was rewritten whenever a check's status changed. The last release did that for TTL checks only.
	Current bool `cbor:",omitempty"`
}

type envelope struct {
	Version  int
	Checksum uint32
	Record   []byte
}

func (e *entries) record(key fileKey) (rec record) {
	checks := e.checksOf[key.serviceID]
	if key.serviceID == "" {
		checks = []*checkEntry{e.checks[key.checkID]}
	}
	for _, chk := range checks {
		if chk != nil && fileKeyOf(chk) == key {
			rec.Checks = append(rec.Checks, chk)
		}
	}
	if s := e.services[key.serviceID]; s != nil && !s.FromFile {
		rec.Service = s
	}
	return rec
}

// changedFiles returns the files whose entries differ between two sets.
func changedFiles(before, after *entries) map[fileKey]bool {
	files := map[fileKey]bool{}
	for _, sets := range [][2]*entries{{before, after}, {after, before}} {
		for id, s := range sets[0].services {
			if sets[1].services[id] != s {
				files[fileKey{serviceID: id}] = true
			}
		}
		for id, chk := range sets[0].checks {
			if sets[1].checks[id] != chk {
				files[fileKeyOf(chk)] = true
			}
		}
	}
	return files
}

// sameEntries reports whether two records differ at most in results, and in what config files bring back.
func (rec record) sameEntries(other record) bool {
	fromAPI := func(checks []*checkEntry) (definitions []check.Definition) {
		for _, chk := range checks {
			if !chk.FromFile {
				definitions = append(definitions, chk.Definition)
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

func (d disk) write(key fileKey, rec record) error {
	if d.dir == "" {
		return nil
	}
	path := filepath.Join(d.dir, fmt.Sprintf("%x%s", sha256.Sum256([]byte(key.serviceID+"\x00"+key.checkID)), diskSuffix))
	if rec.Service == nil && rec.Checks == nil {
		err := os.Remove(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
		return d.flush()
	}
	for i, chk := range rec.Checks {
		if chk.FromFile { // only its result is needed, and its token stays in the config file
			brief := check.Definition{ID: chk.ID, ServiceID: chk.ServiceID, TTL: chk.TTL}
			rec.Checks[i] = &checkEntry{Definition: brief, FromFile: true, Kind: chk.kind(), Result: chk.Result, Expires: chk.Expires}
		}
	}
	rec.Current = true
	content, err := encodeRecord(rec)
	if err != nil {
		return err
	}
	if err := maybe.WriteFile(path, content, 0o600); err != nil {
		return err
	}
	return d.flush()
}

// flush makes a rename or a removal durable.
func (d disk) flush() error { return syncdir.Sync(d.dir) }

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
		}
		if err != nil {
			renameErr := os.Rename(path, path+".damaged")
			logger.Error("a saved service or check is damaged, and must be registered again", "file", path+".damaged", "error", errors.Join(err, renameErr))
			continue
		}
		if rec.Service != nil {
			saved.services[rec.Service.Row.ID] = rec.Service
		}
		for _, chk := range rec.Checks {
			chk.restore(rec.Current, outdated)
			saved.checks[chk.ID] = chk
			if chk.ServiceID != "" && saved.services[chk.ServiceID] == nil {
				// The service came from a config file. Loading the files replaces this placeholder, or drops it with its checks.
				saved.services[chk.ServiceID] = &serviceEntry{FromFile: true}
			}
		}
	}
	return saved, nil
}

func encodeRecord(rec record) ([]byte, error) {
	body, err := encoding.Marshal(rec)
	if err != nil {
		return nil, err
	}
	return encoding.Marshal(envelope{Version: diskVersion, Checksum: crc32.ChecksumIEEE(body), Record: body})
}

func decodeRecord(content []byte) (rec record, err error) {
	var outer envelope
	if err := decoding.Unmarshal(content, &outer); err != nil {
		return rec, err
	}
	switch {
	case outer.Record == nil || outer.Version == 0 || outer.Checksum != crc32.ChecksumIEEE(outer.Record):
		return rec, errors.New("its checksum is wrong")
	case outer.Version != diskVersion:
		return rec, fmt.Errorf("%w: its format is %d, and this build reads %d", errVersion, outer.Version, diskVersion)
	}
	err = decoding.Unmarshal(outer.Record, &rec)
	return rec, err
}
