// Package cas gives a store command a check-and-set form, which a request chooses with ?cas=ModifyIndex.
//
// A secondary datacenter's copy of a row has a ModifyIndex of its own, and writes go to the primary. So the
// secondary compares the index with its copy, and has the primary compare the copy's content with its row.
package cas

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// A Version identifies the present state of what a command would change.
type Version struct {
	// Index is its ModifyIndex, or 0 if it does not exist.
	Index uint64
	// Shared says that the primary datacenter owns it.
	Shared bool
	// Content is all of a shared row that a write can change. Its JSON must be the same in every datacenter, and hold no secret.
	Content any
}

func (v Version) digest() string {
	encoded, _ := json.Marshal(v.Content) // strings and numbers, and lists and structs of them
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:])
}

// A condition is the Version that a writer expects. A Digest takes the place of the Index.
type condition struct {
	Index  uint64
	Digest string `cbor:",omitempty"`
}

func (c condition) check(what string, now Version) error {
	switch {
	case c.Index == 0 && now.Index == 0:
		return nil
	case c.Index == 0:
		return wire.ChangedSince("Check-and-set failed: the %s exists already", what)
	case now.Index == 0:
		return wire.ChangedSince("Check-and-set failed: the %s does not exist, or has been deleted", what)
	case c.Digest == "" && c.Index == now.Index, c.Digest != "" && c.Digest == now.digest():
		return nil
	}
	return wire.ChangedSince("Check-and-set failed: the %s has changed since it was read", what)
}

type checked[A any] struct {
	Argument A
	If       condition
}

// A Command is a store command together with its check-and-set form.
type Command[A, R any] struct {
	// Plain writes with no condition.
	Plain store.Command[A, R]

	checked store.Command[checked[A], R]
	what    string
	version func(*store.Snapshot, A) Version
}

// NewCommand is store.NewCommand, and also declares the command name+"-cas". what names the kind of row in a refusal.
func NewCommand[A, R any](name, what string, version func(*store.Snapshot, A) Version, apply func(*store.Tx, A) (R, error)) Command[A, R] {
	applyChecked := func(tx *store.Tx, c checked[A]) (result R, _ error) {
		if err := c.If.check(what, version(tx.Snapshot, c.Argument)); err != nil {
			return result, err
		}
		return apply(tx, c.Argument)
	}
	return Command[A, R]{store.NewCommand(name, apply), store.NewCommand(name+"-cas", applyChecked).Since(store.Level2), what, version}
}
