package store

import (
	"context"
	"strconv"
)

// A Level is a feature level: the commands, fields, tables and logic that all of a cluster's
// servers know. It is also the format version of the log entries and snapshots written at that level.
//
// A log must replay to the same state on every version, so a change to what a
// command or hook does applies only from the next level on:
//
//	if tx.Level >= store.Level2 { ... }
type Level uint32

// The levels. All that is added between two releases shares one level.
const (
	Level1 Level = 1 // Muster 0.1, which advertises no level
	Level2 Level = 2 // Muster 0.2

	// MaxLevel is the highest that this build knows.
	MaxLevel = Level2
)

func (l Level) String() string { return strconv.FormatUint(uint64(l), 10) }

// ParseLevel reads a level that an agent advertises. An agent that advertises none is at Level1.
func ParseLevel(text string) Level {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return Level1
	}
	return max(Level(n), Level1)
}

func init() {
	for level := Level1; level <= MaxLevel; level++ {
		Enum(Level1, level)
	}
}

var raise = NewCommand("level.raise", func(tx *Tx, to Level) (struct{}, error) {
	tx.Level = max(tx.Level, to)
	return struct{}{}, nil
}).Since(Level2)

// RaiseLevel raises the state's level permanently. The caller has made sure that every server knows the new level.
func RaiseLevel(ctx context.Context, log Log, to Level) error {
	call, err := raise.call(to)
	if err != nil {
		return err
	}
	call.Features = nil // this command alone is sent before the cluster is at its level
	_, err = log.Append(ctx, call)
	return err
}
