package store

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
)

// A Tx is one command's view of the state: it reads its own writes, and none of
// them last if the command fails. Its Index is the one that the writes will have.
type Tx struct {
	*Snapshot
	// Now is the leader's clock when it packed the command. Commands read no other.
	Now time.Time

	undo    []undo
	touched []string
	dirty   []bool // by tree, over the whole batch
}

type undo struct {
	slot int
	key  string
	row  any // nil when there was none
}

// Touch records that what a topic stands for has changed.
func (tx *Tx) Touch(topic string) { tx.touched = append(tx.touched, topic) }

// NewID returns a UUID that every server derives alike, for a row that the
// command's sender could not foresee. It is unique to this command and seed, and not secret.
func (tx *Tx) NewID(seed string) string {
	return uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%d %d %s", tx.Index, tx.Now.UnixNano(), seed)).String()
}

// set stores row, or deletes the key if row is nil.
func (tx *Tx) set(slot int, key string, row any) {
	tx.dirty[slot] = true
	tx.undo = append(tx.undo, undo{slot, key, swap(tx.trees[slot], key, row)})
}

func swap(rows *tree, key string, row any) (before any) {
	if row == nil {
		before, _ = rows.Delete(key)
	} else {
		before, _ = rows.Set(key, row)
	}
	return before
}

// run applies one command, whole or not at all.
func (tx *Tx) run(command step) (any, error) {
	tx.Index++
	tx.undo = tx.undo[:0]
	earlier := len(tx.touched)
	result, err := command(tx)
	if err != nil {
		for _, step := range slices.Backward(tx.undo) {
			swap(tx.trees[step.slot], step.key, step.row)
		}
		tx.touched = tx.touched[:earlier]
	}
	if len(tx.touched) == earlier {
		tx.Index--
	}
	for _, topic := range tx.touched[earlier:] {
		tx.marks.Set(topic, tx.Index)
	}
	tx.forgetOldMarks()
	return result, err
}
