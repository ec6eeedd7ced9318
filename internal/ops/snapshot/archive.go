// Package snapshot saves and restores the whole state, in the envelope that
// Consul's tools read: a gzipped tar of meta.json, state.bin and SHA256SUMS.
// Only Muster can read the state.bin inside. A file may hold that archive encrypted with age.
package snapshot

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"muster/internal/store"
)

// MaxSize is the largest size of an archive, and of the state in it, in bytes.
const MaxSize = 8 << 30

const (
	metaFile     = "meta.json"
	stateFile    = "state.bin"
	sumsFile     = "SHA256SUMS"
	maxSmallFile = 1 << 20
)

// Meta describes a snapshot.
type Meta struct {
	Version int
	ID      string
	Index   uint64
	Term    uint64
	Size    int64 // of state.bin

	Encrypted bool `json:"-"` // the file that it was read from
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// Write archives state, which was taken in that Raft term.
func Write(w io.Writer, state *store.Snapshot, term uint64) error {
	var size counter // tar needs the size first, and encoding twice avoids holding a copy in memory
	if err := state.Encode(&size); err != nil {
		return err
	}
	now := time.Now()
	meta, err := json.Marshal(Meta{Version: 1, ID: fmt.Sprintf("%d-%d-%d", term, state.Index, now.UnixMilli()), Index: state.Index, Term: term, Size: int64(size)})
	if err != nil {
		return err
	}
	zip := gzip.NewWriter(w)
	archive := tar.NewWriter(zip)
	var sums bytes.Buffer
	add := func(name string, size int64, content func(io.Writer) error) {
		if err == nil {
			err = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: size, ModTime: now})
		}
		if digest := sha256.New(); err == nil {
			err = content(io.MultiWriter(archive, digest))
			fmt.Fprintf(&sums, "%x  %s\n", digest.Sum(nil), name)
		}
	}
	add(metaFile, int64(len(meta)), literal(meta))
	add(stateFile, int64(size), state.Encode)
	add(sumsFile, int64(sums.Len()), literal(sums.Bytes()))
	if err != nil {
		return err
	}
	return errors.Join(archive.Close(), zip.Close())
}

func literal(content []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

// Verify checks that an archive is whole, without decoding its state.
func Verify(r io.Reader) (Meta, error) { return unpack(r, func(io.Reader) {}) }

// Read verifies an archive and decodes its state.
func Read(r io.Reader) (Meta, *store.Snapshot, error) {
	var state *store.Snapshot
	meta, err := ReadWith(r, func(content io.Reader) (err error) {
		state, err = store.Decode(content)
		return err
	})
	if err != nil {
		return meta, nil, err
	}
	return meta, state, nil
}

// ReadWith verifies an archive, and meanwhile has decode read its state. What decode finds counts only if there is no error.
func ReadWith(r io.Reader, decode func(state io.Reader) error) (Meta, error) {
	var undecodable error
	meta, err := unpack(r, func(content io.Reader) { undecodable = decode(content) })
	return meta, cmp.Or(err, undecodable) // damage explains a failure to decode, so it comes first
}

func unpack(r io.Reader, readState func(io.Reader)) (meta Meta, err error) {
	plain, _, err := Decrypt(r, "")
	if err != nil {
		return meta, fmt.Errorf("%w: decrypt it with `age -d`, or give Muster's own command -identity", err)
	}
	zip, err := gzip.NewReader(plain)
	if err != nil {
		return meta, fmt.Errorf("not a snapshot archive: %w", err)
	}
	archive := tar.NewReader(zip)
	limits := map[string]int64{metaFile: maxSmallFile, stateFile: MaxSize, sumsFile: maxSmallFile}
	small := map[string]*bytes.Buffer{metaFile: {}, sumsFile: {}}
	var sums []string
	for len(limits) > 0 {
		file, err := archive.Next()
		if err != nil {
			return meta, fmt.Errorf("the archive is incomplete: %w", err)
		}
		if limit, expected := limits[file.Name]; !expected || file.Size > limit {
			return meta, fmt.Errorf("the archive holds an unexpected or oversized file %.64q", file.Name)
		}
		delete(limits, file.Name)
		digest := sha256.New()
		content := io.TeeReader(archive, digest)
		rest := io.Discard
		if file.Name == stateFile {
			readState(content)
		} else {
			rest = small[file.Name]
		}
		if _, err := io.Copy(rest, content); err != nil {
			return meta, fmt.Errorf("read %s: %w", file.Name, err)
		}
		if file.Name != sumsFile {
			sums = append(sums, fmt.Sprintf("%x  %s", digest.Sum(nil), file.Name))
		}
	}
	if _, err := io.Copy(io.Discard, io.LimitReader(zip, maxSmallFile)); err != nil { // reaches gzip's own checksum
		return meta, fmt.Errorf("the archive is damaged: %w", err)
	}
	listed := strings.Split(small[sumsFile].String(), "\n")
	if !slices.Contains(listed, sums[0]) || !slices.Contains(listed, sums[1]) {
		return meta, errors.New("the archive is damaged: a checksum does not match")
	}
	if err := json.Unmarshal(small[metaFile].Bytes(), &meta); err != nil {
		return meta, fmt.Errorf("read %s: %w", metaFile, err)
	}
	return meta, nil
}
