package cluster

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"muster/internal/lib/wait"
)

// A LeaderTask is housekeeping that only the leader does. It issues commands on its
// own authority: no token exists for it, and no ACL can block it. LeaderTasks start
// afresh with each term of leadership and after each restore.
type LeaderTask struct {
	Name string
	// Prepare, if set, must succeed before the leader serves any request. LeaderTasks
	// are prepared in order, against a state that has caught up.
	Prepare func(ctx context.Context) error
	// Run, if set, works until ctx ends. If it returns an error first, it is run again.
	Run func(ctx context.Context) error
}

const dutyRetry = time.Second

// tenure tracks whether this server is a leader that is ready to serve.
type tenure struct {
	term     atomic.Uint64 // the Raft term in which it became ready, or 0
	caughtUp atomic.Bool   // the state has been current at some time since the start
	changed  wait.Signal
	restart  chan chan struct{} // asks for a new round of duties; the reply says that the old one has ended
}

func (t *tenure) init() { t.restart = make(chan chan struct{}) }

// Lead makes the server take up duties whenever it is the leader. Call it once.
func (s *Server) Lead(duties ...LeaderTask) {
	s.group.Go(func() {
		resign := func() {}
		leaders := make(chan raft.Observation, 1)
		s.raft.RegisterObserver(raft.NewObserver(leaders, false, func(o *raft.Observation) bool {
			_, ok := o.Data.(raft.LeaderObservation)
			return ok
		}))
		s.tenure.changed.Fire() // for a leader that was found before the observer
		for {
			var ended chan struct{}
			select {
			case <-leaders:
				s.tenure.changed.Fire()
				continue
			case <-s.raft.LeaderCh():
			case ended = <-s.tenure.restart:
			case <-s.stopped.Done():
				resign()
				return
			}
			resign()
			if ended != nil {
				close(ended)
			}
			resign = s.takeOffice(duties)
		}
	})
}

// takeOffice starts the duties if this server leads, and returns what ends them.
func (s *Server) takeOffice(duties []LeaderTask) (resign func()) {
	if s.raft.State() != raft.Leader {
		return func() {}
	}
	ctx, cancel := context.WithCancel(s.stopped)
	var group sync.WaitGroup
	term := s.raft.CurrentTerm()
	group.Go(func() {
		if !s.persist(ctx, "prepare to lead", func(ctx context.Context) error { return s.prepare(ctx, duties) }) {
			return
		}
		s.tenure.term.Store(term)
		s.tenure.caughtUp.Store(true)
		s.tenure.changed.Fire()
		s.config.Logger.Info("cluster leadership acquired")
		for _, duty := range duties {
			if duty.Run != nil {
				group.Go(func() { s.persist(ctx, duty.Name, duty.Run) })
			}
		}
	})
	return func() {
		cancel()
		group.Wait()
		s.tenure.term.Store(0)
		s.tenure.changed.Fire()
		s.Store().Wake() // blocked queries move on to the next leader
	}
}

func (s *Server) prepare(ctx context.Context, duties []LeaderTask) error {
	// Raft's AppliedIndex runs ahead of the tables; only a barrier shows that they are current.
	if err := await(ctx.Done(), s.raft.Barrier(0)); err != nil {
		return err
	}
	if s.fsm.halted.Load() {
		return ErrStopped
	}
	for _, duty := range duties {
		if duty.Prepare != nil {
			if err := duty.Prepare(ctx); err != nil {
				return fmt.Errorf("%s: %w", duty.Name, err)
			}
		}
	}
	return nil
}

// persist repeats work until it succeeds, and reports whether that was before ctx ended.
func (s *Server) persist(ctx context.Context, name string, work func(context.Context) error) bool {
	for {
		err := work(ctx)
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		s.config.Logger.Error("leader duty failed and will be retried", "duty", name, "error", err)
		select {
		case <-time.After(dutyRetry):
		case <-ctx.Done():
			return false
		}
	}
}

// Leading reports whether this server is the leader and ready to serve.
func (s *Server) Leading() bool {
	return s.raft.State() == raft.Leader && s.tenure.term.Load() == s.raft.CurrentTerm()
}

// Leader returns the leader's address, or "" while none is ready to serve.
func (s *Server) Leader() string {
	address, id := s.raft.LeaderWithID()
	if string(id) == s.config.NodeID && !s.Leading() {
		return ""
	}
	return string(address)
}
