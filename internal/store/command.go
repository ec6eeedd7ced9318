package store

import (
	"context"
	"fmt"
	"reflect"
	"runtime/debug"

	"github.com/fxamacker/cbor/v2"
)

// A Call is a command with its encoded argument.
type Call struct {
	Command  string
	Argument cbor.RawMessage
	// Features are what the call uses beyond Level1. A Log refuses the call if the cluster does not know them all yet.
	Features []Feature `cbor:"-"`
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
type Command[A, R any] struct{ *command }

type command struct {
	Declaration
	// bind decodes an argument, and returns a function that applies the command to it.
	bind func(encoded []byte) (boundCommand, error)
}

// A boundCommand is a command together with its decoded argument.
type boundCommand func(*Tx) (any, error)

// NewCommand declares a command. Call it only to initialise a package variable.
// apply runs on every server and must give the same outcome on each: it reads
// no clock, draws no random number and does not depend on the order of a map.
func NewCommand[A, R any](name string, apply func(*Tx, A) (R, error)) Command[A, R] {
	if schema.commands[name] != nil {
		panic("store: two commands are named " + name)
	}
	c := &command{Declaration: Declaration{Name: name, Level: Level1, Type: reflect.TypeFor[A]()}}
	c.bind = func(encoded []byte) (boundCommand, error) {
		var argument A
		if err := decode(encoded, &argument); err != nil {
			return nil, err
		}
		return func(tx *Tx) (result any, err error) {
			// The entry is already committed, so a panic would stop every server at every restart.
			defer func() {
				if cause := recover(); cause != nil {
					err = fmt.Errorf("bug in command %s: %v\n%s", name, cause, debug.Stack())
				}
			}()
			return apply(tx, argument)
		}, nil
	}
	schema.commands[name] = c
	return Command[A, R]{c}
}

// Since declares the level that added the command. Call it only on the result of NewCommand.
func (c Command[A, R]) Since(level Level) Command[A, R] {
	c.Level = level
	return c
}

// Run sends the command through log and waits for its result.
func (c Command[A, R]) Run(ctx context.Context, log Log, argument A) (R, error) {
	var result R
	call, err := c.call(argument)
	if err != nil {
		return result, err
	}
	value, err := log.Append(ctx, call)
	result, _ = value.(R)
	return result, err
}

// call encodes the command. It also reads the argument back, since an unreadable argument would halt every server.
func (c Command[A, R]) call(argument A) (Call, error) {
	encoded, err := encoding.Marshal(argument)
	if err != nil {
		return Call{}, fmt.Errorf("%w: %w", ErrUnstorable, err)
	}
	if depthCheck.Wellformed(encoded) != nil {
		return Call{}, fmt.Errorf("%w: its values are nested more than 128 levels deep", ErrUnstorable)
	}
	if _, err := c.bind(encoded); err != nil {
		return Call{}, fmt.Errorf("%w: %w", ErrUnstorable, err)
	}
	features := FeaturesOf(argument)
	if c.Level > Level1 {
		features = append(features, Feature{Name: "the operation " + c.Name, Level: c.Level})
	}
	return Call{c.Name, encoded, features}, nil
}
