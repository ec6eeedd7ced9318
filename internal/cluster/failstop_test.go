package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/raft"

	"muster/internal/store"
)

// A recordingStore is a stable store that records the keys of the numbers written to it, and fails on one key.
type recordingStore struct {
	*raft.InmemStore

	mu      sync.Mutex
	written []string
	failing string
}

func (s *recordingStore) SetUint64(key []byte, value uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if string(key) == s.failing {
		return syscall.ENOSPC
	}
	s.written = append(s.written, string(key))
	return s.InmemStore.SetUint64(key, value)
}

// reset returns the keys written so far, forgets them, and sets the key on which writes fail.
func (s *recordingStore) reset(failing string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	written := s.written
	s.written = nil
	s.failing = failing
	return written
}

func storageOn(stable *recordingStore) *raftStorage {
	return &raftStorage{logs: stable, stable: stable, snapshots: raft.NewInmemSnapshotStore()}
}

// startVoter starts a Raft that has no peers, and so starts no election. It returns a function that asks for its vote.
func startVoter(t *testing.T, storage *raftStorage) (requestVote func(term uint64) raft.RequestVoteResponse) {
	t.Helper()
	address, voter := raft.NewInmemTransport("")
	_, candidate := raft.NewInmemTransportWithTimeout("", time.Minute)
	candidate.Connect(address, voter)
	s := &Server{config: config("")}
	r, err := raft.NewRaft(s.raftConfig(), newFSM(store.New()), storage.logs, storage.stable, storage.snapshots, voter)
	check(t, err)
	t.Cleanup(func() { _ = r.Shutdown().Error() })
	return func(term uint64) (reply raft.RequestVoteResponse) {
		header := raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: []byte("two"), Addr: []byte(candidate.LocalAddr())}
		check(t, candidate.RequestVote("one", address, &raft.RequestVoteRequest{RPCHeader: header, Term: term}, &reply))
		return reply
	}
}

func TestRaftStoresItsTermUnderTheKeyThatIsExempt(t *testing.T) {
	stable := &recordingStore{InmemStore: raft.NewInmemStore()}
	requestVote := startVoter(t, storageOn(stable))
	stable.reset("")
	if reply := requestVote(7); !reply.Granted {
		t.Fatalf("no vote: %+v", reply)
	}
	if got, want := stable.reset(""), []string{currentTermKey, "LastVoteTerm"}; !slices.Equal(got, want) {
		t.Errorf("Raft wrote %q, want %q", got, want)
	}
	if term, err := stable.GetUint64([]byte(currentTermKey)); term != 7 {
		t.Errorf("%s holds %d, %v; want 7", currentTermKey, term, err)
	}
}

// If this fails, failStopLogStore.SetUint64 need not hide any error.
func TestRaftPanicsIfItCannotStoreItsTerm(t *testing.T) {
	defer func() {
		if cause := recover(); !strings.Contains(fmt.Sprint(cause), syscall.ENOSPC.Error()) {
			t.Errorf("Raft's panic was %v, want one about the failed write", cause)
		}
	}()
	// NewRaft stores the term too, on the caller's goroutine, where the panic can be caught.
	startVoter(t, storageOn(&recordingStore{InmemStore: raft.NewInmemStore(), failing: currentTermKey}))
}

func TestNoVoteIsGrantedInATermThatWasNotStored(t *testing.T) {
	stable := &recordingStore{InmemStore: raft.NewInmemStore()}
	storage := storageOn(stable)
	reported := make(chan error, 2)
	storage.stopOnFailure(func(err error) { reported <- err })
	requestVote := startVoter(t, storage)
	stable.reset(currentTermKey)
	if reply := requestVote(7); reply.Granted || reply.Term != 7 {
		t.Errorf("got %+v, want a refusal in term 7", reply)
	}
	if written := stable.reset(""); len(written) != 0 || len(reported) != 1 {
		t.Errorf("after the failure %q was written, with %d reports", written, len(reported))
	}
}

// A fullDisk is a store that refuses writes on demand.
type fullDisk struct {
	*raft.InmemStore
	full atomic.Bool
}

func (d *fullDisk) StoreLogs(entries []*raft.Log) error {
	if d.full.Load() {
		return syscall.ENOSPC
	}
	return d.InmemStore.StoreLogs(entries)
}

func (d *fullDisk) SetUint64(key []byte, value uint64) error {
	if d.full.Load() {
		return syscall.ENOSPC
	}
	return d.InmemStore.SetUint64(key, value)
}

func TestAFullDiskStopsTheServerWithoutAPanic(t *testing.T) {
	memory := &fullDisk{InmemStore: raft.NewInmemStore()}
	s := &Server{config: config(""), fsm: newFSM(store.New()), storage: &raftStorage{logs: memory, stable: memory, snapshots: raft.NewInmemSnapshotStore()}}
	s.config.Multiplier = 1
	s.storage.stopOnFailure(s.fsm.report)
	_, transport := raft.NewInmemTransport("")
	if err := s.bootstrapAlone(s.raftConfig(), transport); err != nil {
		t.Fatal(err)
	}
	r, err := raft.NewRaft(s.raftConfig(), s.fsm, s.storage.logs, s.storage.stable, s.storage.snapshots, transport)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = r.Shutdown().Error() }()
	<-r.LeaderCh()
	if err := r.Barrier(0).Error(); err != nil {
		t.Fatal(err)
	}
	term := r.CurrentTerm()
	memory.full.Store(true)
	if r.Barrier(0).Error() == nil {
		t.Fatal("an entry was acknowledged")
	}
	if err := <-s.Failed(); !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "data_dir") {
		t.Errorf("the server fails with %v", err)
	}
	memory.full.Store(false)      // what the file holds is still unknown
	for r.CurrentTerm() == term { // it stands for election, in a term that it cannot store
		time.Sleep(20 * time.Millisecond)
	}
	if r.Barrier(0).Error() == nil {
		t.Error("the server leads again")
	}
}
