// Package storetest checks that a log leads to the same state on every server.
package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"muster/internal/store"
)

// untyped decodes everything that the store can encode. Its options are valid, so there is no error.
var untyped, _ = cbor.DecOptions{UTF8: cbor.UTF8DecodeInvalid, MaxNestedLevels: 256}.DecMode()

// Replay applies each entry to start, and also to a copy restored from a snapshot taken just before it, as a server
// that has restarted would. The test fails if the two differ, if an entry modifies an earlier snapshot, or if the
// state holds a feature above its level. It stops early once it has encoded maxBytes of snapshots.
func Replay(t testing.TB, start *store.Snapshot, entries [][]byte, maxBytes int) {
	t.Helper()
	running := store.New()
	if start != nil {
		running.Replace(start)
	}
	for i, encoded := range entries {
		entry, err := store.DecodeEntry(encoded)
		if err != nil {
			t.Fatalf("entry %d: %v", i, err)
		}
		size, err := applyToBoth(running, encoded, entry.Term)
		if err != nil {
			var commands []string
			for _, call := range entry.Calls {
				commands = append(commands, call.Command)
			}
			t.Fatalf("entry %d, with %q: %.4000s", i, commands, err)
		}
		maxBytes -= size
		if maxBytes < 0 {
			return
		}
	}
}

// applyToBoth returns the size of the snapshot that it took.
func applyToBoth(running *store.Store, entry []byte, term uint64) (int, error) {
	before := running.Snapshot()
	var saved bytes.Buffer
	if err := before.Encode(&saved); err != nil {
		return 0, err
	}
	state, err := store.Decode(bytes.NewReader(saved.Bytes()))
	if err != nil {
		return 0, fmt.Errorf("the snapshot before it: %w", err)
	}
	restored := store.New()
	restored.Replace(state)
	untouched := restored.Snapshot()

	outcomes, err := running.Apply(entry, term)
	if err != nil {
		return 0, err
	}
	restoredOutcomes, err := restored.Apply(entry, term)
	if err != nil {
		return 0, err
	}
	for i := range outcomes {
		if (outcomes[i].Err == nil) != (restoredOutcomes[i].Err == nil) {
			return 0, fmt.Errorf("it gave %w, but %w after a restore", outcomes[i].Err, restoredOutcomes[i].Err)
		}
	}
	after := running.Snapshot()
	if err := compare(encode(after), encode(restored.Snapshot())); err != nil {
		return 0, fmt.Errorf("a restored copy ends in another state: %w", err)
	}
	if err := compare(bytes.NewReader(saved.Bytes()), encode(untouched)); err != nil {
		return 0, fmt.Errorf("it modified a row in place, or a restore changed one: %w", err)
	}
	for _, f := range after.Features() {
		if f.Level > after.Level {
			return 0, fmt.Errorf("the state is at level %d, and holds %s", after.Level, f.Name)
		}
	}
	return saved.Len(), nil
}

func encode(s *store.Snapshot) io.Reader {
	var buffer bytes.Buffer
	if err := s.Encode(&buffer); err != nil {
		panic(err)
	}
	return &buffer
}

// compare reads two snapshots item by item. Their bytes may differ, since maps are written in no order.
func compare(a, b io.Reader) error {
	left := untyped.NewDecoder(a)
	right := untyped.NewDecoder(b)
	for {
		var x, y cbor.RawMessage
		if err := errors.Join(left.Decode(&x), right.Decode(&y)); errors.Is(err, io.EOF) {
			return nil // the headers, which count the items, were equal
		} else if err != nil {
			return err
		}
		if bytes.Equal(x, y) {
			continue
		}
		var one, other any
		if err := errors.Join(untyped.Unmarshal(x, &one), untyped.Unmarshal(y, &other)); err != nil {
			return err
		}
		if !reflect.DeepEqual(one, other) {
			return fmt.Errorf("\n%v\n%v", one, other)
		}
	}
}
