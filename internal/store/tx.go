package store

import (
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
)

// A Tx is one command's view of the state: it reads its own writes, and none of
// them last if the command fails. Its Index is the index that the writes will have.
type Tx struct {
	*Snapshot
	// Now is the leader's clock when it made the log entry. Commands read no other clock.
	Now time.Time

	undo    []undoRecord
	touched []string
	dirty   []bool // which trees have changed, over all the commands of the entry
}

// An undoRecord holds the row that a key of a tree had before a change.
type undoRecord struct {
	slot int
	key  string
	row  any // nil when there was none
}

// Touch records a change to the topic with that name, which wakes the blocking queries on it.
func (tx *Tx) Touch(topic string) { tx.touched = append(tx.touched, topic) }

// NewID returns a UUID that every server derives alike, for a row that the
// command's sender could not foresee. It is unique to this command and seed, and not secret.
func (tx *Tx) NewID(seed string) string {
	return uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%d %d %s", tx.Index, tx.Now.UnixNano(), seed)).String()
}

// set stores row, or deletes the key if row is nil.
func (tx *Tx) set(slot int, key string, row any) {
	tx.dirty[slot] = true
	before := swap(tx.trees[slot], key, row)
	tx.undo = append(tx.undo, undoRecord{slot, key, before})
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
func (tx *Tx) run(command boundCommand) (any, error) {
	tx.Index++
	tx.undo = tx.undo[:0]
	earlier := len(tx.touched)
	result, err := command(tx)
	if err != nil {
		for _, record := range slices.Backward(tx.undo) {
			swap(tx.trees[record.slot], record.key, record.row)
		}
		tx.touched = tx.touched[:earlier]
	}
	if len(tx.touched) == earlier { // a command that changed nothing uses up no index
		tx.Index--
	}
	for _, topic := range tx.touched[earlier:] {
		tx.topicIndexes.Set(topic, tx.Index)
	}
	tx.forgetOldTopics()
	return result, err
}
