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

const leaderTaskRetry = time.Second

// leadership tracks whether this server is a leader that is ready to serve.
type leadership struct {
	term     atomic.Uint64 // the Raft term in which it became ready, or 0
	caughtUp atomic.Bool   // the state has been current at some time since the start
	changed  wait.Signal
	restart  chan chan struct{} // asks to restart the leader tasks; the inner channel is closed once the old ones have ended
}

func (l *leadership) init() { l.restart = make(chan chan struct{}) }

// Lead makes the server run tasks whenever it is the leader. Call it once.
func (s *Server) Lead(tasks ...LeaderTask) {
	s.group.Go(func() {
		stopTasks := func() {}
		leaders := make(chan raft.Observation, 1)
		s.raft.RegisterObserver(raft.NewObserver(leaders, false, func(o *raft.Observation) bool {
			_, ok := o.Data.(raft.LeaderObservation)
			return ok
		}))
		s.leadership.changed.Fire() // for a leader that was found before the observer
		for {
			var ended chan struct{}
			select {
			case <-leaders:
				s.leadership.changed.Fire()
				continue
			case <-s.raft.LeaderCh():
			case ended = <-s.leadership.restart:
			case <-s.stopped.Done():
				stopTasks()
				return
			}
			stopTasks()
			if ended != nil {
				close(ended)
			}
			stopTasks = s.startLeaderTasks(tasks)
		}
	})
}

// startLeaderTasks starts the tasks if this server leads, and returns a function that stops them and waits for them.
func (s *Server) startLeaderTasks(tasks []LeaderTask) (stopTasks func()) {
	if s.raft.State() != raft.Leader {
		return func() {}
	}
	ctx, cancel := context.WithCancel(s.stopped)
	var group sync.WaitGroup
	term := s.raft.CurrentTerm()
	group.Go(func() {
		prepared := s.retryUntilSuccess(ctx, "prepare to lead", func(ctx context.Context) error { return s.prepare(ctx, tasks) })
		if !prepared {
			return
		}
		s.leadership.term.Store(term)
		s.leadership.caughtUp.Store(true)
		s.leadership.changed.Fire()
		s.config.Logger.Info("cluster leadership acquired")
		for _, task := range tasks {
			if task.Run != nil {
				group.Go(func() { s.retryUntilSuccess(ctx, task.Name, task.Run) })
			}
		}
	})
	return func() {
		cancel()
		group.Wait()
		s.leadership.term.Store(0)
		s.leadership.changed.Fire()
		s.Store().Wake() // blocked queries move on to the next leader
	}
}

func (s *Server) prepare(ctx context.Context, tasks []LeaderTask) error {
	elected := time.Now()
	// Raft's AppliedIndex runs ahead of the store; only a barrier shows that the store is current.
	if err := await(ctx.Done(), s.raft.Barrier(0)); err != nil {
		return err
	}
	if s.fsm.halted.Load() {
		return ErrStopped
	}
	if err := s.awaitOldLease(ctx, elected); err != nil {
		return err
	}
	for _, task := range tasks {
		if task.Prepare != nil {
			if err := task.Prepare(ctx); err != nil {
				return fmt.Errorf("%s: %w", task.Name, err)
			}
		}
	}
	return nil
}

// retryUntilSuccess repeats work until it succeeds, and reports whether that was before ctx ended.
func (s *Server) retryUntilSuccess(ctx context.Context, name string, work func(context.Context) error) bool {
	for {
		err := work(ctx)
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		s.config.Logger.Error("leader task failed and will be retried", "task", name, "error", err)
		if !wait.Sleep(ctx, leaderTaskRetry) {
			return false
		}
	}
}

// Leading reports whether this server is the leader and ready to serve.
func (s *Server) Leading() bool {
	return s.raft.State() == raft.Leader && s.leadership.term.Load() == s.raft.CurrentTerm()
}

// Leader returns the leader's address, or "" while none is ready to serve.
func (s *Server) Leader() string {
	address, id := s.raft.LeaderWithID()
	if string(id) == s.config.NodeID && !s.Leading() {
		return ""
	}
	return string(address)
}
