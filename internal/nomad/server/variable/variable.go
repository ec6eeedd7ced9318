// Package variable keeps Nomad's variables, and the locks on them.
//
// Items are encrypted before they enter a command and decrypted for each
// reply, so the log, the tables and snapshots hold only ciphertext.
package variable

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/pattern"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

const (
	maxItemBytes = 64 << 10 // of names and values together
	topicPrefix  = "variable/"
)

// A Ref names a variable.
type Ref struct{ Namespace, Path string }

func (r Ref) key() string { return store.Key(r.Namespace, r.Path) }

// A Variable is a stored variable, with its items encrypted.
type Variable struct {
	Ref
	Items                  *keys.Box `cbor:",omitempty"` // nil for one that is only a lock
	Lock                   *Lock     `cbor:",omitempty"`
	CreateTime, ModifyTime int64     // Unix nanoseconds
	store.Stamp
}

var (
	// Table holds the variables by namespace and path.
	Table = store.NewTable("variables", func(v *Variable) string { return v.key() })

	byRootKey = store.NewIndex(Table, func(v *Variable) []string {
		if v.Items == nil {
			return nil
		}
		return []string{v.Items.KeyID}
	})
)

func init() {
	Table.OnChange("10-topics", func(tx *store.Tx, before, after *Variable) {
		if after == nil || after.ModifyIndex == tx.Index { // a new root key is no change to readers
			tx.Touch(topicPrefix + cmp.Or(after, before).key())
		}
	})
}

// AnyIn reports whether a namespace holds a variable.
func AnyIn(s *store.Snapshot, namespace string) bool {
	for range Table.Scan(s, store.Key(namespace, "")) {
		return true
	}
	return false
}

// UsesKey reports whether a root key encrypts any variable.
func UsesKey(s *store.Snapshot, keyID string) bool { return byRootKey.First(s, keyID) != nil }

var validPath = pattern.New(`^[a-zA-Z0-9_~/-]{1,128}$`)

func (r Ref) check() error {
	switch parts := strings.Split(r.Path, "/"); {
	case r.Namespace == authz.AllNamespaces:
		return wire.BadRequest(`can not target wildcard ("*") namespace`)
	case !validPath.MatchString(r.Path):
		return wire.BadRequest("invalid path %.200q: it must be 1 to 128 letters, digits and the signs - _ ~ /", r.Path)
	case parts[0] != "nomad", len(parts) > 1 && (parts[1] == "jobs" || parts[1] == "sentinel"), len(parts) == 3 && parts[1] == "job-templates":
		return nil
	}
	return wire.BadRequest(`invalid path %q: "nomad" is reserved, except for nomad/jobs, nomad/sentinel, what lies below those, and nomad/job-templates/NAME`, r.Path)
}

func checkSize(items api.VariableItems) error {
	size := 0
	for name, value := range items {
		size += len(name) + len(value)
	}
	if size > maxItemBytes {
		return wire.BadRequest("variables are limited to 64KiB in total size, and this one has %d bytes", size)
	}
	return nil
}

// seal encrypts items so that they open under this name only. No items give no box.
func (r Ref) seal(k *keys.Key, items api.VariableItems) (*keys.Box, error) {
	if len(items) == 0 {
		return nil, nil
	}
	plain, err := json.Marshal(items)
	if err != nil {
		return nil, err
	}
	box, err := k.Seal(plain, r.key())
	return &box, err
}

func (v *Variable) open(s *store.Snapshot) (items api.VariableItems, _ error) {
	if v.Items == nil {
		return nil, nil
	}
	plain, err := v.Items.Open(s, v.key())
	if err != nil {
		return nil, fmt.Errorf("decrypt variable %q: %w", v.Path, err)
	}
	err = json.Unmarshal(plain, &items)
	return items, err
}

// errRotated refuses a box from a key that a full rotation may have finished with.
var errRotated = errors.New("the root key was rotated meanwhile")

func checkActive(s *store.Snapshot, box *keys.Box) error {
	if box != nil && box.KeyID != keys.Active(s).KeyID {
		return errRotated
	}
	return nil
}

// A conflict is a write that found the variable locked, or not at the index that it expected.
type conflict struct {
	reason  string
	current *Variable // nil if there is none, or if a lock was in the way
}

func (c *conflict) Error() string { return c.reason }

var errLocked = &conflict{reason: "attempting to modify locked variable"}

// A write is a change to one variable.
type write struct {
	Ref
	Items *keys.Box `cbor:",omitempty"`
	Lock  *Lock     `cbor:",omitempty"` // to acquire
	CAS   *uint64   `cbor:",omitempty"` // the ModifyIndex that must still hold; 0 for none
}

// target returns a copy of the row that w would replace, or a blank one.
func (w write) target(s *store.Snapshot) (Variable, error) {
	stored := Table.Get(s, w.key())
	v := *cmp.Or(stored, &Variable{Ref: w.Ref})
	switch {
	case v.Lock != nil && (w.Lock == nil || !v.Lock.heldBy(w.Lock.ID)):
		return v, errLocked
	case w.CAS != nil && *w.CAS != v.ModifyIndex:
		return v, &conflict{fmt.Sprintf("its ModifyIndex is not %d", *w.CAS), stored}
	}
	return v, nil
}

var put = store.NewCommand("variable-put", func(tx *store.Tx, w write) (*Variable, error) {
	v, err := w.target(tx.Snapshot)
	if err = cmp.Or(state.CheckNamespace(tx.Snapshot, w.Namespace), err, checkActive(tx.Snapshot, w.Items)); err != nil {
		return nil, err
	}
	v.Items = cmp.Or(w.Items, v.Items)
	v.Lock = w.Lock
	if v.Lock != nil {
		v.Lock.Index = tx.Index
	}
	v.Stamp = v.Next(tx)
	v.ModifyTime = tx.Now.UnixNano()
	v.CreateTime = cmp.Or(v.CreateTime, v.ModifyTime)
	Table.Put(tx, &v)
	return &v, nil
})

var remove = store.NewCommand("variable-delete", func(tx *store.Tx, w write) (struct{}, error) {
	_, err := w.target(tx.Snapshot)
	if err == nil {
		Table.Delete(tx, w.key())
	}
	return struct{}{}, err
})
