package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"muster/internal/store"
)

var erase = store.NewCommand("erase", func(tx *store.Tx, text string) (bool, error) { return notes.Delete(tx, text) != nil, nil }).Since(store.Level2)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// follow starts a server and has leader add it as a voter.
func follow(t *testing.T, leader *Server, id string) *Server {
	t.Helper()
	c := config("")
	c.NodeID, c.Bootstrap = id, false
	s, err := Open(c, store.New())
	check(t, err)
	t.Cleanup(func() { _ = s.Close() })
	s.Lead()
	check(t, leader.PutPeer(t.Context(), Peer{ID: id, Address: s.Addr(), Voter: true}))
	return s
}

func awaitIndex(t *testing.T, s *Server, index uint64) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); s.Store().Snapshot().Index < index; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("server %s never reached index %d", s.ID(), index)
		}
	}
}

func TestAFeatureWaitsForItsLevelWhichMarksTheData(t *testing.T) {
	c := config(t.TempDir())
	s := lead(t, c)
	marked := func() string {
		text, err := os.ReadFile(filepath.Join(c.DataDir, "raft", "muster-format"))
		check(t, err)
		return string(text)
	}
	mustAddNote(t, s, "a")
	newer := store.New().Snapshot()
	newer.Level = store.Level2
	if _, err := erase.Run(t.Context(), s, "a"); !errors.Is(err, ErrLevel) || !errors.Is(s.Restore(t.Context(), newer), ErrLevel) || marked() != "1\n" {
		t.Errorf("at level 1 a new command gave %v, and the data is marked %q", err, marked())
	}
	check(t, s.RaiseLevel(t.Context(), store.Level2))
	if erased, err := erase.Run(t.Context(), s, "a"); !erased || marked() != "2\n" {
		t.Errorf("at level 2 it gave %v, and the data is marked %q", err, marked())
	}
	check(t, s.Close())
	if level := lead(t, c).Level(); level != store.Level2 {
		t.Errorf("after a restart the level is %d", level)
	}
}

func TestAServerWhoseStateHasDivergedHalts(t *testing.T) {
	leader := lead(t, config(""))
	sound, astray := follow(t, leader, "two"), follow(t, leader, "three")
	awaitIndex(t, astray, mustAddNote(t, leader, "shared"))
	astray.Store().Replace(store.New().Snapshot()) // as if it had skipped that command

	awaitIndex(t, sound, mustAddNote(t, leader, "next"))
	if err := <-astray.Failed(); !strings.Contains(err.Error(), "at index 2, and this one is at 1") || notes.Len(astray.Store().Snapshot()) != 0 {
		t.Errorf("Failed = %v", err)
	}
}

func TestRecoveryGetsPastALeaderThatHadDiverged(t *testing.T) {
	c := config(t.TempDir())
	c.NodeID = "11111111-1111-4111-8111-111111111111"
	s := lead(t, c)
	mustAddNote(t, s, "before")
	s.Store().Replace(store.New().Snapshot())
	mustAddNote(t, s, "after")
	check(t, s.Close())

	peers := fmt.Sprintf(`[{"id": %q, "address": "127.0.0.1:8300"}]`, c.NodeID)
	check(t, os.WriteFile(filepath.Join(c.DataDir, "raft", "peers.json"), []byte(peers), 0o600))
	if rows := notes.Len(lead(t, c).Store().Snapshot()); rows != 2 {
		t.Errorf("%d rows were recovered, want both", rows)
	}
}

// Writes reach a server that has just been elected, or has just been unseated, with no route to hold them back.
func TestWritesAcrossElectionsHaltNoServer(t *testing.T) {
	first := lead(t, config(""))
	servers := []*Server{first, follow(t, first, "two"), follow(t, first, "three")}
	var writers sync.WaitGroup
	done := make(chan struct{})
	for i, s := range servers {
		writers.Go(func() {
			for n := 0; ; n++ {
				select {
				case <-done:
					return
				case <-time.After(100 * time.Microsecond):
					_, _ = addNote.Run(t.Context(), s, fmt.Sprint(i, " ", n)) // most are turned away
				}
			}
		})
	}
	for turn, deadline := 0, time.Now().Add(time.Minute); turn < 12 && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		for i, s := range servers {
			next := servers[(i+1)%len(servers)]
			if s.Elected() && s.TransferLeadership(t.Context(), Peer{ID: next.ID(), Address: next.Addr()}) == nil {
				turn++
			}
		}
	}
	close(done)
	writers.Wait()
	for _, s := range servers {
		if s.fsm.halted.Load() {
			t.Errorf("server %s halted: %v", s.ID(), <-s.Failed())
		}
	}
	if term := first.Term(); term < 12 {
		t.Errorf("there were only %d terms", term)
	}
}

// saveUnreadableSnapshot stores a Raft snapshot that holds no state, as the latest.
func saveUnreadableSnapshot(t *testing.T, s *Server) {
	t.Helper()
	peers := s.raft.GetConfiguration().Configuration()
	_, transport := raft.NewInmemTransport("")
	sink, err := s.storage.snapshots.Create(raft.SnapshotVersionMax, s.raft.LastIndex(), s.Term(), peers, 1, transport)
	check(t, err)
	_, err = sink.Write([]byte("from the future"))
	check(t, errors.Join(err, sink.Close()))
}

func TestASnapshotThatCannotBeRestoredHaltsTheServer(t *testing.T) {
	c := config(t.TempDir())
	c.TrailingLogs = 1
	leader := lead(t, c)
	mustAddNote(t, leader, "a")
	mustAddNote(t, leader, "b")
	check(t, leader.raft.Snapshot().Error())
	mustAddNote(t, leader, "c")
	saveUnreadableSnapshot(t, leader)

	fresh := config("")
	fresh.NodeID, fresh.Bootstrap = "two", false
	follower, err := Open(fresh, store.New())
	check(t, err)
	defer follower.Close()
	check(t, leader.PutPeer(t.Context(), Peer{ID: "two", Address: follower.Addr()}))
	if err := <-follower.Failed(); !strings.Contains(err.Error(), "restore a Raft snapshot") {
		t.Errorf("Failed = %v", err)
	}

	// At a start, Raft would go back to the snapshot before.
	check(t, leader.Close())
	if _, err := Open(c, store.New()); err == nil || !strings.Contains(err.Error(), "not in Muster's format") {
		t.Errorf("Open = %v", err)
	}
}
