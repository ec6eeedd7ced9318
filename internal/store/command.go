package store

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/fxamacker/cbor/v2"
)

// A Call is a command with its encoded argument.
type Call struct {
	Command  string
	Argument cbor.RawMessage
}

// A Log orders calls and applies them to the store.
type Log interface {
	// Append returns the command's result once the call is durable and its
	// effects are published. After an error that is not the command's own, the
	// call may or may not take effect.
	Append(ctx context.Context, call Call) (any, error)
}

// A Command changes the state, given an argument of type A, and returns an R.
// Its name and A's field names are part of the stored format.
type Command[A, R any] struct{ name string }

// NewCommand declares a command. Call it only to initialise a package variable.
// apply runs on every server and must give the same outcome on each: it reads
// no clock, draws no random number and does not depend on the order of a map.
func NewCommand[A, R any](name string, apply func(*Tx, A) (R, error)) Command[A, R] {
	if schema.commands[name] != nil {
		panic("store: two commands are named " + name)
	}
	schema.commands[name] = func(tx *Tx, encoded []byte) (result any, err error) {
		// The entry is already committed, so a panic would stop every server at every restart.
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("bug in command %s: %v\n%s", name, cause, debug.Stack())
			}
		}()
		var argument A
		if err := decoding.Unmarshal(encoded, &argument); err != nil {
			return nil, fmt.Errorf("decode command %s: %w", name, err)
		}
		return apply(tx, argument)
	}
	return Command[A, R]{name}
}

// Run sends the command through log and waits for its result.
func (c Command[A, R]) Run(ctx context.Context, log Log, argument A) (R, error) {
	var result R
	encoded, err := encoding.Marshal(argument)
	if err != nil {
		return result, fmt.Errorf("encode command %s: %w", c.name, err)
	}
	if shallow.Wellformed(encoded) != nil {
		return result, ErrTooDeep
	}
	value, err := log.Append(ctx, Call{c.name, encoded})
	result, _ = value.(R)
	return result, err
}

// A batch is the content of one log entry.
type batch struct {
	Format int
	Time   time.Time
	Calls  []Call
}

// Pack encodes calls as one log entry.
func Pack(now time.Time, calls []Call) ([]byte, error) {
	return encoding.Marshal(batch{Format, now.UTC(), calls})
}

// An Outcome is what one command returned.
type Outcome struct {
	Result any
	Err    error
}

// Apply runs the calls of one log entry, which fail singly, and publishes the
// result. An error means that this build cannot read the entry: nothing was
// applied, and the server must stop.
func (s *Store) Apply(entry []byte) ([]Outcome, error) {
	var b batch
	if err := decoding.Unmarshal(entry, &b); err != nil {
		return nil, fmt.Errorf("log entry is not in Muster's format: %w", err)
	}
	if err := checkFormat(b.Format); err != nil {
		return nil, fmt.Errorf("log entry: %w", err)
	}
	for _, call := range b.Calls {
		if schema.commands[call.Command] == nil {
			return nil, fmt.Errorf("log entry holds the unknown command %q: a newer Muster wrote it, so upgrade this server", call.Command)
		}
	}

	s.writer.Lock()
	defer s.writer.Unlock()
	tx := &Tx{Snapshot: s.draft, Now: b.Time, dirty: make([]bool, len(s.draft.trees))}
	outcomes := make([]Outcome, len(b.Calls))
	var commits []Commit
	for i, call := range b.Calls {
		outcomes[i].Result, outcomes[i].Err = tx.run(func() (any, error) {
			return schema.commands[call.Command](tx, call.Argument)
		})
		if s.observer != nil && outcomes[i].Err == nil {
			if changes := tx.changes(s.observed); changes != nil {
				commits = append(commits, Commit{tx.Index, changes})
			}
		}
	}
	before := s.Snapshot()
	if s.publish(tx.dirty); commits != nil {
		s.observer.Committed(before, s.Snapshot(), commits)
	}
	s.watches.wake(tx.touched)
	return outcomes, nil
}
