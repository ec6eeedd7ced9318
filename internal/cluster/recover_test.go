package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/store"
)

const (
	selfID  = "aaaaaaaa-1111-4111-8111-111111111111"
	otherID = "bbbbbbbb-1111-4111-8111-111111111111"
	selfRow = `{"id": "` + selfID + `", "address": "127.0.0.1:8300"}`
)

var badPeers = map[string]string{
	"":                                    ":1: unexpected end",
	"[]":                                  ":1: expected a list",
	selfRow:                               ":1: expected a list",
	"[\n\"127.0.0.1:8300\"]":              ":2: expected a list",
	"[\r\n" + selfRow + ",\r\n]":          ":3: invalid character",
	"[" + selfRow + ",\n" + selfRow + "]": ":2: an earlier server",
	"[" + selfRow + ",\n{\"id\": \"b\"}]": `:2: id "b" is not a node ID`,
	"[" + selfRow + ",\n{\"nonvoter\": true}]":                                `:2: json: unknown field "nonvoter"`,
	"[" + selfRow + ",\n{\"non_voter\": \"no\"}]":                             ":2: non_voter cannot be a string",
	`[{"id": "` + selfID + `", "address": "127.0.0.1"}]`:                      `:1: address "127.0.0.1" is not`,
	`[{"id": "` + otherID + `", "address": "127.0.0.1:1"}]`:                   ":1: the list lacks this server",
	`[{"id": "` + selfID + `", "address": "127.0.0.1:1", "non_voter": true}]`: ":1: at least one",
}

func TestRecoveryLosesNothingAndAppliesNothingTwice(t *testing.T) {
	c := config(t.TempDir())
	c.NodeID = selfID
	s := lead(t, c)
	index := mustAddNote(t, s, "kept")
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(c.DataDir, "raft", "peers.json")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for text, want := range badPeers {
		write(text)
		if _, err := Open(c, store.New()); err == nil || !strings.Contains(err.Error(), path+want) {
			t.Fatalf("%q: got %v, want %s", text, err, want)
		}
		if left, _ := os.ReadFile(path); string(left) != text {
			t.Fatalf("%q was changed to %q", text, left)
		}
	}
	absent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	address := absent.Addr().String()
	_ = absent.Close()
	write("\ufeff[\r\n" + strings.ToUpper(selfRow) + ",\r\n" + `{"id": "` + otherID + `", "address": "` + address + `", "non_voter": true}` + "\r\n]\r\n")
	s = lead(t, c)
	if state := s.Store().Snapshot(); notes.Get(state, "kept") == nil || state.Index != index {
		t.Errorf("the state is at index %d, want %d with the note", state.Index, index)
	}
	if got, want := fmt.Sprint(s.Peers()), fmt.Sprint([]Peer{{selfID, "127.0.0.1:8300", true, true}, {otherID, address, false, false}}); got != want {
		t.Errorf("peers %s, want %s", got, want)
	}
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the file is still there: %v", err)
	}
}

func FuzzParsePeers(f *testing.F) {
	f.Add([]byte("[" + selfRow + "]"))
	for text := range badPeers {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		peers, offset, err := parsePeers(text, selfID)
		if offset < 0 || offset > len(text) || err == nil && len(peers.Servers) == 0 {
			t.Fatalf("peers %v, offset %d, error %v", peers, offset, err)
		}
	})
}
