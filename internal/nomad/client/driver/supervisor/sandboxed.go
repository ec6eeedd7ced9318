//go:build linux

package supervisor

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"muster/internal/nomad/client/driver/sandbox"
)

// startSandboxed returns while the sandbox is still being built, which a slow disk may hold up.
func (s *server) startSandboxed(c *child, box *Sandbox, stdio []uintptr) error {
	c.Cgroup, c.Launching = box.Plan.Cgroup, true
	// The record comes first, so that the next supervisor finds the cgroup if this one dies.
	if err := c.save(false); err != nil {
		return fmt.Errorf("record the task: %w", err)
	}
	var keeper *sandbox.Keeper
	var entry *sandbox.Entry
	err := c.Cgroup.Create(box.Limits)
	if err == nil {
		keeper, err = sandbox.StartKeeper()
	}
	if err == nil {
		if c.PID, entry, err = keeper.Launch(box.Plan, stdio); err != nil {
			keeper.Close()
		}
	}
	if err != nil {
		return errors.Join(err, c.Cgroup.Remove(), os.Remove(c.file()))
	}
	c.keeper, c.Keeper, c.KeeperBirth, c.Birth = keeper, keeper.PID, describe(keeper.PID).birth, describe(c.PID).birth
	s.keepers[keeper.PID], s.leaders[c.PID] = c, c
	_ = c.save(false) // without it, the sandbox still ends with this supervisor
	c.launch.Go(func() {
		fault := entry.Outcome()
		s.news <- func() { s.launched(c, fault) }
	})
	return nil
}

// launched records that a run has become its task, or why it never will.
func (s *server) launched(c *child, fault error) {
	if c.Launching = false; fault != nil {
		c.Fault = fault.Error()
	}
	s.tell(notice{Run: &c.Run})
}

// vacate follows the end of a keeper, which the kernel holds back until every other process of its sandbox is reaped.
func (s *server) vacate(c *child) {
	c.keeper.Close()
	failed := c.Code != 0
	go func() {
		c.launch.Wait()
		c.output.drain()
		starved := failed && c.Cgroup.OutOfMemory()
		_ = c.Cgroup.Remove() // it is empty; nobody could act on a failure
		s.news <- func() {
			c.OutOfMemory = starved
			s.finish(c)
		}
	}()
}

// Door opens a pidfd of the keeper of the run's sandbox.
func (p *Process) Door() (*os.File, error) {
	fd, err := unix.PidfdOpen(p.Run.Keeper, 0)
	if err != nil {
		return nil, fmt.Errorf("the task has ended: %w", err)
	}
	door := os.NewFile(uintptr(fd), "keeper")
	if describe(p.Run.Keeper).birth != p.Run.KeeperBirth {
		return nil, errors.Join(errors.New("the task has ended"), door.Close())
	}
	return door, nil
}
