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
	// Index is the index of the leader's state before the entry, and Term is the Raft term in which the leader read it.
	// Muster 0.1 writes neither, and ignores both.
	Index uint64 `cbor:",omitempty"`
	Term  uint64 `cbor:",omitempty"`
}

// EncodeEntry encodes calls as the log entry that follows s, for a leader in that Raft term.
func (s *Snapshot) EncodeEntry(now time.Time, term uint64, calls []Call) ([]byte, error) {
	encoded, err := encoding.Marshal(Entry{s.Level, now.UTC(), calls, s.Index, term})
	return compressEntry(encoded, s.Level), err
}

// An Outcome is what one command returned.
type Outcome struct {
	Result any
	Err    error
}

// Apply runs the calls of a log entry that Raft stored in the given term, and publishes the result.
// A call that fails does not affect the others. With term 0, the entry's Index is not compared with the state's.
// An error means that this server cannot apply the entry as the others do: nothing was published, and the server must stop.
func (s *Store) Apply(encoded []byte, term uint64) ([]Outcome, error) {
	entry, commands, err := readEntry(encoded)
	if err != nil {
		return nil, err
	}
	s.writer.Lock()
	defer s.writer.Unlock()
	if err := entry.checkFollows(s.draft, term); err != nil {
		return nil, err
	}
	tx := &Tx{Snapshot: s.draft, Now: entry.Time, undo: s.undo, dirty: make([]bool, len(s.draft.trees))}
	outcomes := make([]Outcome, len(commands))
	var commits []Commit
	for i, command := range commands {
		result, err := tx.run(command)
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
	s.undo = tx.takeUndo()
	before := s.Snapshot()
	s.publish(tx.dirty)
	if commits != nil {
		s.observer.Committed(before, s.Snapshot(), commits)
	}
	s.watches.wake(tx.touched)
	return outcomes, nil
}

// DecodeEntry undoes EncodeEntry.
func DecodeEntry(stored []byte) (entry Entry, _ error) {
	encoded, err := decompressEntry(stored)
	if err == nil {
		err = decoding.Unmarshal(encoded, &entry)
	}
	if err == nil || entry.Format > MaxLevel { // a later format explains a failure to decode
		err = checkFormat(entry.Format)
	}
	if err != nil {
		return entry, fmt.Errorf("log entry: %w", err)
	}
	return entry, nil
}

// readEntry decodes an entry and all of its calls.
func readEntry(stored []byte) (entry Entry, commands []boundCommand, err error) {
	entry, err = DecodeEntry(stored)
	if err != nil {
		return entry, nil, err
	}
	commands = make([]boundCommand, len(entry.Calls))
	for i, call := range entry.Calls {
		command := schema.commands[call.Command]
		if command == nil {
			return entry, nil, fmt.Errorf("unknown command %.64q: %w", call.Command, ErrUnreadable)
		}
		commands[i], err = command.bind(call.Argument)
		if err != nil {
			return entry, nil, fmt.Errorf("command %s: %w: %w", call.Command, err, ErrUnreadable)
		}
	}
	return entry, commands, nil
}

// checkFollows refuses an entry that the leader made for a state other than s.
func (e *Entry) checkFollows(s *Snapshot, term uint64) error {
	const remedy = "the two have diverged. If the cluster still has a leader, move raft/ out of this server's data_dir and start it. " +
		"If most servers have stopped here, keep their data: see docs/upgrade.md"
		// A leader that lost an election and won another between encoding the entry and sending it may have missed entries.
	if e.Index != 0 && e.Term == term && e.Index != s.Index {
		return fmt.Errorf("the leader's state was at index %d, and this one is at %d: %s", e.Index, s.Index, remedy)
	}
	if e.Format > s.Level {
		return fmt.Errorf("the leader's state was at feature level %d, and this one is at %d: %s", e.Format, s.Level, remedy)
	}
	return nil
}
