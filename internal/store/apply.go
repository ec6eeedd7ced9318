package store

import (
	"errors"
	"fmt"
	"time"
)

// An Entry is the content of one entry of the Raft log.
type Entry struct {
	Format Level
	Time   time.Time
	Calls  []Call
	// Index is that of the leader's state before the entry, as the leader had it in the Raft term Term.
	// Muster 0.1 writes neither, and ignores both.
	Index uint64 `cbor:",omitempty"`
	Term  uint64 `cbor:",omitempty"`
}

// EncodeEntry encodes calls as the log entry that follows s, for a leader in that Raft term.
func (s *Snapshot) EncodeEntry(now time.Time, term uint64, calls []Call) ([]byte, error) {
	return encoding.Marshal(Entry{s.Level, now.UTC(), calls, s.Index, term})
}

// An Outcome is what one command returned.
type Outcome struct {
	Result any
	Err    error
}

// Apply runs the calls of a log entry that Raft stored in that term. They fail singly, and the result is published.
// For the term 0 the entry's Index is not compared.
// An error means that this server cannot apply the entry as the others do: nothing was published, and the server must stop.
func (s *Store) Apply(encoded []byte, term uint64) ([]Outcome, error) {
	entry, steps, err := readEntry(encoded)
	if err != nil {
		return nil, err
	}
	s.writer.Lock()
	defer s.writer.Unlock()
	if err := entry.checkFollows(s.draft, term); err != nil {
		return nil, err
	}
	tx := &Tx{Snapshot: s.draft, Now: entry.Time, dirty: make([]bool, len(s.draft.trees))}
	outcomes := make([]Outcome, len(steps))
	var commits []Commit
	for i, step := range steps {
		result, err := tx.run(step)
		if errors.Is(err, ErrUnreadable) {
			return nil, fmt.Errorf("command %s: %w", entry.Calls[i].Command, err)
		}
		outcomes[i] = Outcome{result, err}
		if s.observer != nil && err == nil {
			if changes := tx.changes(s.observed); changes != nil {
				commits = append(commits, Commit{tx.Index, changes})
			}
		}
	}
	before := s.Snapshot()
	s.publish(tx.dirty)
	if commits != nil {
		s.observer.Committed(before, s.Snapshot(), commits)
	}
	s.watches.wake(tx.touched)
	return outcomes, nil
}

// readEntry decodes an entry and all of its calls.
func readEntry(encoded []byte) (entry Entry, steps []step, err error) {
	err = decoding.Unmarshal(encoded, &entry)
	if err == nil || entry.Format > MaxLevel { // a later format explains a failure to decode
		err = checkFormat(entry.Format)
	}
	if err != nil {
		return entry, nil, fmt.Errorf("log entry: %w", err)
	}
	steps = make([]step, len(entry.Calls))
	for i, call := range entry.Calls {
		command := schema.commands[call.Command]
		if command == nil {
			return entry, nil, fmt.Errorf("unknown command %.64q: %w", call.Command, ErrUnreadable)
		}
		steps[i], err = command.bind(call.Argument)
		if err != nil {
			return entry, nil, fmt.Errorf("command %s: %w: %w", call.Command, err, ErrUnreadable)
		}
	}
	return entry, steps, nil
}

// checkFollows refuses an entry that the leader made for another state than s.
func (e *Entry) checkFollows(s *Snapshot, term uint64) error {
	const remedy = "the two have diverged. If the cluster still has a leader, move raft/ out of this server's data_dir and start it. " +
		"If most servers have stopped here, keep their data: see docs/upgrade.md"
	// A leader that was unseated and elected again between packing and sending may have missed entries.
	if e.Index != 0 && e.Term == term && e.Index != s.Index {
		return fmt.Errorf("the leader's state was at index %d, and this one is at %d: %s", e.Index, s.Index, remedy)
	}
	if e.Format > s.Level {
		return fmt.Errorf("the leader's state was at feature level %d, and this one is at %d: %s", e.Format, s.Level, remedy)
	}
	return nil
}
