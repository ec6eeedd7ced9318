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
	// Previewing is set in a Preview, which shares its rows with the store's writer.
	Previewing bool

	undo    []undoRecord
	touched []string
	earlier int    // how many of touched are those of the entry's earlier commands
	dirty   []bool // which trees have changed, over all the commands of the entry
}

// An undoRecord holds the row that a key of a tree had before a change.
type undoRecord struct {
	slot int
	key  string
	row  any // nil when there was none
}

// Touch records a change to the topic with that name, which wakes the blocking queries on it.
func (tx *Tx) Touch(topic string) {
	recent := tx.touched[max(tx.earlier, len(tx.touched)-recentTouches):]
	if !slices.Contains(recent, topic) {
		tx.touched = append(tx.touched, topic)
	}
}

// recentTouches is how far back Touch looks for the same topic. A command that changes many rows touches a few topics for each of them.
const recentTouches = 24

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

// clearUndo empties the undo log, and lets go of its rows.
func (tx *Tx) clearUndo() {
	clear(tx.undo)
	tx.undo = tx.undo[:0]
}

// maxKeptUndo is the most records for which an undo log's memory is kept from one entry to the next.
const maxKeptUndo = 1 << 15

// takeUndo returns the emptied undo log, or nil if that is too large to keep.
func (tx *Tx) takeUndo() []undoRecord {
	if cap(tx.undo) > maxKeptUndo {
		return nil
	}
	tx.clearUndo()
	return tx.undo
}

// run applies one command, whole or not at all.
func (tx *Tx) run(command boundCommand) (any, error) {
	tx.Index++
	tx.clearUndo()
	tx.earlier = len(tx.touched)
	result, err := command(tx)
	if err != nil {
		for _, record := range slices.Backward(tx.undo) {
			swap(tx.trees[record.slot], record.key, record.row)
		}
		tx.touched = tx.touched[:tx.earlier]
	}
	if len(tx.touched) == tx.earlier { // a command that changed nothing uses up no index
		tx.Index--
	}
	for _, topic := range tx.touched[tx.earlier:] {
		tx.topicIndexes.Set(topic, tx.Index)
	}
	tx.forgetOldTopics()
	return result, err
}
