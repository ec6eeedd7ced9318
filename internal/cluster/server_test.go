package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/store"
)

type note struct{ Text string }

var (
	notes   = store.NewTable("notes", func(n *note) string { return n.Text })
	addNote = store.NewCommand("jot", func(tx *store.Tx, text string) (uint64, error) {
		notes.Put(tx, &note{text})
		if strings.HasPrefix(text, "bad") {
			return 0, errors.New("refused")
		}
		return tx.Index, nil
	})
	loopback = netip.MustParseAddrPort("127.0.0.1:0")
)

func config(dir string) Config {
	return Config{NodeID: "one", DataDir: dir, Bind: loopback, Advertise: loopback, Bootstrap: true, Logger: hclog.NewNullLogger()}
}

func lead(t *testing.T, c Config, tasks ...LeaderTask) *Server {
	t.Helper()
	s, err := Open(c, store.New())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	s.Lead(tasks...)
	if err := s.Await(t.Context(), Consistent); err != nil {
		t.Fatal(err)
	}
	return s
}

func mustAddNote(t *testing.T, s *Server, text string) uint64 {
	t.Helper()
	index, err := addNote.Run(t.Context(), s, text)
	if err != nil {
		t.Fatal(err)
	}
	return index
}

func TestBatchedWritesFailSinglyAndArePublishedBeforeTheyReturn(t *testing.T) {
	s := lead(t, config(t.TempDir()))
	var group sync.WaitGroup
	var indexes sync.Map
	for i := range 300 {
		group.Go(func() {
			text := fmt.Sprint([]string{"bad", "good"}[i%2], i)
			index, err := addNote.Run(t.Context(), s, text)
			stored := notes.Get(s.Store().Snapshot(), text) != nil
			if good := i%2 == 1; stored != good || (err == nil) != good {
				t.Errorf("%s: stored %v, error %v", text, stored, err)
			}
			if _, taken := indexes.LoadOrStore(index, text); taken && err == nil {
				t.Errorf("two writes share index %d", index)
			}
		})
	}
	group.Wait()
}

func TestStateAndIndexSurviveARestart(t *testing.T) {
	c := config(t.TempDir())
	s := lead(t, c)
	mustAddNote(t, s, "in the snapshot")
	if err := s.raft.Snapshot().Error(); err != nil {
		t.Fatal(err)
	}
	last := mustAddNote(t, s, "in the log")
	if _, err := Open(c, store.New()); err == nil || !strings.Contains(err.Error(), "another agent") {
		t.Errorf("a second Open = %v", err)
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if state := lead(t, c).Store().Snapshot(); notes.Len(state) != 2 || state.Index != last {
		t.Errorf("%d rows at index %d, want 2 at %d", notes.Len(state), state.Index, last)
	}
}

func TestNothingIsServedUntilLeaderTasksArePrepared(t *testing.T) {
	c := config("")
	c.HoldTimeout = time.Millisecond
	s, err := Open(c, store.New())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	entered := make(chan struct{})
	s.Lead(LeaderTask{Prepare: func(ctx context.Context) error {
		close(entered)
		<-ctx.Done()
		return ctx.Err()
	}})
	<-entered
	for _, consistency := range []Consistency{Stale, Leased, Consistent} {
		if err := s.Await(t.Context(), consistency); !errors.Is(err, ErrNoLeader) || s.Leader() != "" {
			t.Errorf("Await(%d) = %v, with leader %q", consistency, err, s.Leader())
		}
	}
}

func TestRestoreRaisesEveryIndexAndRestartsLeaderTasks(t *testing.T) {
	var prepared atomic.Int32
	s := lead(t, config(t.TempDir()), LeaderTask{Prepare: func(context.Context) error {
		prepared.Add(1)
		return nil
	}})
	mustAddNote(t, s, "kept")
	var saved bytes.Buffer
	if err := s.Store().Snapshot().Encode(&saved); err != nil {
		t.Fatal(err)
	}
	last := mustAddNote(t, s, "dropped")
	old, err := store.Decode(&saved)
	if err == nil {
		err = s.Restore(t.Context(), old)
	}
	if err != nil {
		t.Fatal(err)
	}
	if now := s.Store().Snapshot(); notes.Len(now) != 1 || now.IndexOf(notes.Topic()) <= last || prepared.Load() != 2 {
		t.Errorf("%d rows at index %d (was %d), prepared %d times", notes.Len(now), now.IndexOf(notes.Topic()), last, prepared.Load())
	}
}

func TestAnUnreadableEntryHaltsTheServer(t *testing.T) {
	s := lead(t, config(""))
	if _, err := s.Append(t.Context(), store.Call{Command: "from-the-future"}); !errors.Is(err, ErrStopped) {
		t.Errorf("Append = %v", err)
	}
	if err := <-s.Failed(); !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("Failed = %v", err)
	}
	if _, err := addNote.Run(t.Context(), s, "later"); err == nil {
		t.Error("a halted server applied a command")
	}
}

func TestForeignDataDirectoriesAreRefused(t *testing.T) {
	for file, want := range map[string]string{"raft.db": "did not write", "muster-format": `version "99"`} {
		dir := t.TempDir()
		if err := errors.Join(os.Mkdir(filepath.Join(dir, "raft"), 0o700), os.WriteFile(filepath.Join(dir, "raft", file), []byte("99"), 0o600)); err != nil {
			t.Fatal(err)
		}
		if _, err := Open(config(dir), store.New()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %s: %v, want %s", file, err, want)
		}
	}
}

func TestJunkOnTheClusterPortDoesNoHarm(t *testing.T) {
	s := lead(t, config(""))
	for _, junk := range []string{"GET / HTTP/1.1\r\n\r\n", "R\xff\xff\xff", "R\x00\xc1junk"} {
		conn, err := net.Dial("tcp", s.Addr())
		if err != nil {
			t.Fatal(err)
		}
		_, _ = conn.Write([]byte(junk))
		if n, err := conn.Read(make([]byte, 1)); err == nil {
			t.Errorf("%q got %d bytes in reply", junk, n)
		}
		_ = conn.Close()
	}
	mustAddNote(t, s, "still writing")
}

func TestALogThatOutgrowsTheStateIsCompacted(t *testing.T) {
	s := lead(t, config(t.TempDir()))
	for range minCompactedBytes>>20 + 1 {
		mustAddNote(t, s, strings.Repeat("x", 1<<20))
	}
	for deadline := time.Now().Add(time.Minute); s.Stats()["last_snapshot_index"] == "0"; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("no snapshot was taken")
		}
	}
	if kept := s.raft.ReloadableConfig().TrailingLogs; kept > 2*maxTrailingBytes>>20 {
		t.Errorf("%d entries of 1 MiB are kept", kept)
	}
}

func TestRaftElectsAtOnceWhenItsTimeoutIsShortened(t *testing.T) {
	c := config("")
	c.Multiplier = 100_000 // left to itself, Raft would start the first election after 13 hours or more
	c.HoldTimeout = time.Minute
	if s := lead(t, c); !s.Leading() {
		t.Error("the server does not lead")
	}
}
