package store

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
)

// The last release reads only plain entries.
func TestALargeEntryIsCompressedFromLevel2On(t *testing.T) {
	var many edit
	for i := range 5000 {
		many.Pets = append(many.Pets, pet{fmt.Sprint("pet-", i), "x"})
	}
	call := must(apply.call(many))
	for _, level := range []Level{Level1, Level2} {
		s := New()
		if err := RaiseLevel(t.Context(), direct{s}, level); err != nil {
			t.Fatal(err)
		}
		entry := must(s.Snapshot().EncodeEntry(time.Now(), 1, []Call{call}))
		if smaller := len(entry) < len(call.Argument); smaller != (level == Level2) || EntrySize(entry) < int64(len(call.Argument)) {
			t.Errorf("at level %d, a call of %d bytes makes an entry of %d, which counts as %d", level, len(call.Argument), len(entry), EntrySize(entry))
		}
		if _, err := s.Apply(entry[:len(entry)-1], 1); err == nil {
			t.Errorf("at level %d, a truncated entry was applied", level)
		}
		must(s.Apply(entry, 1))
		if got := len(slices.Collect(byOwner.Find(s.Snapshot(), "x"))); got != len(many.Pets) {
			t.Errorf("at level %d, the entry stored %d rows", level, got)
		}
	}
}

func TestACompressedEntryIsDecodedOnlyUpToALimit(t *testing.T) {
	s := New()
	if err := RaiseLevel(t.Context(), direct{s}, Level2); err != nil {
		t.Fatal(err)
	}
	argument := must(encoding.Marshal(make([]byte, maxCompressed)))
	entry := must(s.Snapshot().EncodeEntry(time.Now(), 1, []Call{{Command: "large", Argument: argument}}))
	if decoded, err := DecodeEntry(entry); err != nil || !bytes.Equal(decoded.Calls[0].Argument, argument) {
		t.Fatalf("an entry above the limit is not read back as it was written: %v", err)
	}
	largest := entry[:maxCompressed]
	stored := compressEntry(largest, Level2)
	if again, err := decompressEntry(stored); err != nil || len(stored) >= len(largest) || !bytes.Equal(again, largest) {
		t.Errorf("an entry at the limit is stored in %d bytes and read back as %d: %v", len(stored), len(again), err)
	}
	frame := compressor().EncodeAll(entry, nil)
	if _, err := DecodeEntry(frame); !errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		t.Errorf("a frame of %d bytes that holds %d: got %v, want a refusal of its size", len(frame), EntrySize(frame), err)
	}
}
