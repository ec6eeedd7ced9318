//go:build linux

package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/google/renameio/v2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The kinds of item, which are also their directories under the root.
const (
	volumes   = "volumes"
	snapshots = "snapshots"
)

// An item is a volume or a snapshot. Its directory holds item.json and data/.
type item struct {
	Kind, ID, Source, Zone string
	Bytes, NodeBytes       int64 // NodeBytes is the size of its file system
	Created                time.Time
	Attached               map[string]bool // by node: whether for reading alone
}

func idOf(kind, name string) string {
	return fmt.Sprintf("%s-%.6x", kind[:3], sha256.Sum256([]byte(name)))
}

func (p *plugin) dir(kind, id string) string { return filepath.Join(p.root, kind, filepath.Base(id)) }

func (p *plugin) data(it *item) string { return filepath.Join(p.dir(it.Kind, it.ID), "data") }

func (p *plugin) find(kind, id string) (*item, error) {
	text, err := os.ReadFile(filepath.Join(p.dir(kind, id), "item.json"))
	if err != nil {
		return nil, status.Errorf(codes.NotFound, "there is no %q among the %s", id, kind)
	}
	it := new(item)
	return it, json.Unmarshal(text, it)
}

func (p *plugin) save(it *item) error {
	text, err := json.Marshal(it)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(p.dir(it.Kind, it.ID), "item.json"), text, 0o644)
}

// create makes an item, with a copy of source's data unless that is nil.
func (p *plugin) create(it, source *item) error {
	it.Created = time.Now()
	it.Attached = map[string]bool{}
	if err := makeOpenDir(p.data(it)); err != nil {
		return err
	}
	if source != nil {
		if err := os.CopyFS(p.data(it), os.DirFS(p.data(source))); err != nil {
			return err
		}
	}
	return p.save(it)
}

func makeOpenDir(name string) error {
	if err := os.MkdirAll(name, 0o755); err != nil {
		return err
	}
	return os.Chmod(name, 0o777)
}

// fence moves a volume's files to a new directory, so that whoever still has the old one mounted reaches them no more.
func (p *plugin) fence(it *item) error {
	data := p.data(it)
	old := data + ".old"
	if err := os.Rename(data, old); err != nil {
		return err
	}
	if err := makeOpenDir(data); err != nil {
		return err
	}
	for os.Remove(old) != nil {
		entries, err := os.ReadDir(old)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			from, to := filepath.Join(old, entry.Name()), filepath.Join(data, entry.Name())
			if _, err := os.Lstat(to); err == nil { // the old node has made it again meanwhile
				to += ".late"
			}
			if err := os.Rename(from, to); err != nil {
				return err
			}
		}
	}
	return nil
}

// list returns a page of the items of one kind that keep accepts.
func (p *plugin) list(kind, token string, size int32, keep func(*item) bool) (page []*item, next string, err error) {
	entries, err := os.ReadDir(filepath.Join(p.root, kind))
	if err != nil {
		return nil, "", err
	}
	for _, entry := range entries {
		if it, err := p.find(kind, entry.Name()); err == nil && keep(it) {
			page = append(page, it)
		}
	}
	first := 0
	if token != "" {
		if first, err = strconv.Atoi(token); err != nil || first < 0 || first > len(page) {
			return nil, "", status.Error(codes.Aborted, "the token is not valid")
		}
	}
	page = slices.Delete(page, 0, first)
	if size > 0 && int(size) < len(page) {
		return page[:size], strconv.Itoa(first + int(size)), nil
	}
	return page, "", nil
}
