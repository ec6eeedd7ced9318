package kv

import (
	"encoding/json"
	"testing"

	"pgregory.net/rapid"
)

func TestAnEntryEncodesAsTheLibraryWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		entry := rapid.Make[Entry]().Draw(t, "entry")
		if rapid.Bool().Draw(t, "raw") {
			entry.Key, entry.Value = string(entry.Value), nil
		}
		want, err := json.Marshal([]Entry{entry})
		if got := (singleEntry{&entry}).AppendJSON(nil); err != nil || string(got) != string(want) {
			t.Fatalf("got %s, want %s, %v", got, want, err)
		}
	})
}
