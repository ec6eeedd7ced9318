package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/wait"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/client/migrate"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

const (
	// diskSilence ends a transfer in which nothing has moved for that long. The sender first has to list its files.
	diskSilence = 2 * time.Minute
	// diskSourceCheck is the time between questions to the servers about a disk's source, at the most.
	diskSourceCheck = 2 * time.Second
	// lastDiskPause bounds the pause after a transfer that has failed.
	lastDiskPause = 15 * time.Second
	// diskReserve is left free by a transfer, so that the node can still save its state.
	diskReserve = 16 << 20
)

// A migrateHook gives an allocation the ephemeral disk of the one that it replaces, before its directory is built.
// It tries until it has all of the data, or the data cannot be had at all.
type migrateHook struct {
	noopHook
	alloc *allocRunner
	said  map[string]bool // the events so far, which are not repeated
}

// errSourceRuns is the reason for waiting that is no failure.
var errSourceRuns = errors.New("the allocation has not stopped")

func (h *migrateHook) prestart(ctx context.Context, _ *hookScope) error {
	a := h.alloc
	if !a.holds(func() bool { return jobspec.MigratesDisk(a.group()) && a.assignment.PreviousAllocation != "" }) {
		return nil
	}
	a.client.migrations.Add(1)
	defer a.client.migrations.Add(-1)
	h.said = map[string]bool{}
	polls := wait.NewBackoff(firstPause, diskSourceCheck)
	failures := wait.NewBackoff(firstPause, lastDiskPause)
	for !a.holds(a.stopped) {
		backoff := polls
		source, err := nodeapi.FindDiskSource(ctx, a.client.config.Link, a.id)
		if err == nil {
			err = h.takeOver(ctx, source)
		}
		switch {
		case err == nil || ctx.Err() != nil:
			return err
		case errors.Is(err, errSourceRuns):
			h.say("Waiting for %s to stop, to migrate its data", describeSource(source))
		case source.AllocID == "":
			h.say("Waiting for the servers to say where the previous allocation's data is: %v", err)
		default:
			h.say("Waiting to try again: the data of %s could not be migrated: %v", describeSource(source), err)
			backoff = failures
		}
		a.pause(ctx, backoff.Next(), nil, a.stopped)
	}
	return errAllocStopped
}

func (h *migrateHook) poststop(context.Context) {
	_ = migrate.Discard(h.alloc.dir) // destroy tries again
}

func (h *migrateHook) destroy() error { return migrate.Discard(h.alloc.dir) }

func (h *migrateHook) say(format string, args ...any) {
	const maxSaid = 100
	if message := fmt.Sprintf(format, args...); !h.said[message] && len(h.said) < maxSaid {
		h.said[message] = true
		h.alloc.emit(event(api.TaskSetup, message))
	}
}

func describeSource(source nodeapi.DiskSource) string {
	if source.NodeName == "" {
		return fmt.Sprintf("allocation %.8s", source.AllocID)
	}
	return fmt.Sprintf("allocation %.8s on node %s", source.AllocID, source.NodeName)
}

// takeOver makes one attempt. After a nil error the allocation may start.
func (h *migrateHook) takeOver(ctx context.Context, source nodeapi.DiskSource) (err error) {
	a := h.alloc
	if source.AllocID == "" {
		return nil
	}
	if err := migrate.Discard(a.dir); err != nil { // it may be what fills the disk
		return err
	}
	if !migrate.Arrived(a.dir) && source.Unreachable == "" {
		err = h.copy(ctx, source)
	}
	if errors.Is(err, migrate.ErrAbsent) {
		source.Unreachable = err.Error()
	} else if err != nil {
		return err
	}
	copied := migrate.Arrived(a.dir)
	if copied {
		if err := migrate.Sync(a.dir); err != nil {
			return err
		}
		h.say("Migrated the data of %s", describeSource(source))
	} else {
		h.say("Starting without the data of %s: %s", describeSource(source), source.Unreachable)
	}
	return nodeapi.SettleDisk(ctx, a.client.config.Link, a.id, nodeapi.DiskOutcome{Copied: copied})
}

func (h *migrateHook) copy(ctx context.Context, source nodeapi.DiskSource) error {
	a := h.alloc
	c := a.client
	if !source.Ended {
		return errSourceRuns
	}
	ctx, stop := h.whileUseful(ctx)
	defer stop()
	if source.NodeID == c.NodeID() {
		old := c.find(source.AllocID)
		if old == nil {
			return migrate.ErrAbsent
		} else if !old.holds(old.ended) {
			return errSourceRuns
		}
		return migrate.Link(ctx, old.dir, a.dir, a.taskNames())
	}
	h.say("Waiting for the data of %s", describeSource(source))
	conn, err := nodeapi.OpenDisk(ctx, c.config.Link, a.id)
	if err != nil {
		return err
	}
	defer conn.Close()
	free := host.Disk(c.config.AllocDir).Available
	return migrate.Receive(lively{conn}, a.dir, a.taskNames(), free-min(free, diskReserve))
}

// whileUseful returns a context that also ends if the allocation is stopped or its source's node goes down, and the function that releases it.
func (h *migrateHook) whileUseful(ctx context.Context) (context.Context, func()) {
	a := h.alloc
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		for a.pause(ctx, diskSourceCheck, nil, a.stopped) && !a.holds(a.stopped) {
			if source, err := nodeapi.FindDiskSource(ctx, a.client.config.Link, a.id); err == nil && source.Unreachable != "" {
				return
			}
		}
	}()
	return ctx, func() {
		cancel()
		<-done
	}
}

// SendDisk writes an allocation's ephemeral disk to a tunnel. The leader has checked who is at the other end.
func (c *Client) SendDisk(allocID string, to net.Conn) {
	var err error
	switch a := c.find(allocID); {
	case a == nil:
		err = migrate.Refuse(lively{to}, migrate.ErrAbsent)
	case !a.holds(a.ended):
		err = migrate.Refuse(lively{to}, errSourceRuns)
	default:
		err = migrate.Send(lively{to}, a.dir, a.taskNames())
	}
	if err != nil {
		c.logger.Warn("an allocation's data could not be sent to its replacement", "alloc", allocID, "error", err)
		return
	}
	_, _ = io.Copy(io.Discard, lively{to}) // the receiver closes once it has all
}

// A lively connection fails after diskSilence.
type lively struct{ conn net.Conn }

func (l lively) Read(p []byte) (int, error) {
	_ = l.conn.SetReadDeadline(time.Now().Add(diskSilence))
	return l.conn.Read(p)
}

func (l lively) Write(p []byte) (int, error) {
	_ = l.conn.SetWriteDeadline(time.Now().Add(diskSilence))
	return l.conn.Write(p)
}

// taskNames needs no lock.
func (a *allocRunner) taskNames() (names []string) {
	for _, t := range a.tasks {
		names = append(names, t.name)
	}
	return names
}

// keepsDisk reports whether an allocation that has ended may hold the only copy of data that is to migrate. It needs a.mu.
func (a *allocRunner) keepsDisk() bool {
	if a.collectedByServers {
		return false
	} else if order := a.assignment.Disk; order != "" {
		return order == nodeapi.KeepDisk
	}
	finished := jobspec.IsBatch(*a.assignment.Job.Type) && !a.StopOrdered && !a.anyTask((*taskRunner).failed)
	return jobspec.MigratesDisk(a.group()) && !finished
}

// deleteMigratedDisks deletes the disks of which the servers say that a replacement has a whole copy.
func (c *Client) deleteMigratedDisks() {
	for _, a := range c.all() {
		if !a.holds(func() bool { return a.assignment.Disk == nodeapi.DeleteDisk && a.ended() && !a.diskDeleted }) {
			continue
		}
		if err := migrate.Delete(a.dir, a.taskNames()); err != nil {
			c.logger.Warn("the old copy of an allocation's data could not be removed", "alloc", a.id, "error", err)
		}
		a.locked(func() { a.diskDeleted = true })
	}
}
