package state

import (
	"net/http"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// AssignDiskSource gives a new allocation whose ephemeral disk migrates the allocation to take it from: its
// predecessor or, if that never got the data itself, the predecessor's source.
func AssignDiskSource(tx *store.Tx, a *Alloc, group *api.TaskGroup) {
	source := Allocs.Get(tx.Snapshot, a.Previous)
	if source == nil || !jobspec.MigratesDisk(group) {
		return
	}
	if source.DiskSource != "" && !source.hasRun() {
		a.DiskSource = source.DiskSource
		return
	}
	a.DiskSource = source.ID
	kept := *source
	kept.DiskKept = true
	SaveDesiredState(tx, kept)
}

// cancelMigration ends the migration from an allocation that stays after all, so that it can be collected once it has ended.
func cancelMigration(tx *store.Tx, a *Alloc) {
	if a.DiskKept && !a.DiskIsAwaited(tx.Snapshot) {
		a.DiskKept = false
		a.WantIndex = tx.Index
	}
}

// hasRun reports whether a task has started. One can have with DiskSource set only after a snapshot restore.
func (a *Alloc) hasRun() bool {
	for _, task := range a.Tasks.Unpack() {
		if !task.StartedAt.IsZero() {
			return true
		}
	}
	return false
}

// DiskOrder returns what the allocation's node is to do with its ephemeral disk, or "" if that is not known yet.
func (a *Alloc) DiskOrder() nodeapi.DiskOrder {
	switch {
	case a.DiskCopied:
		return nodeapi.DeleteDisk
	case a.DiskKept:
		return nodeapi.KeepDisk
	case a.Stopped && (!a.Replace || a.Final || a.Next != ""):
		return nodeapi.DiskUnwanted
	}
	return ""
}

// HoldsOnlyDisk reports whether the allocation's node has data that was to migrate and has not.
func (a *Alloc) HoldsOnlyDisk(s *store.Snapshot) bool {
	return a.DiskKept && Nodes.Get(s, a.NodeID) != nil
}

// DiskIsAwaited reports whether an active allocation has yet to fetch this one's ephemeral disk.
func (a *Alloc) DiskIsAwaited(s *store.Snapshot) bool {
	if !a.DiskKept {
		return false
	}
	for other := range AllocsByJob.Find(s, a.Job.Key()) {
		if other.Active() && other.DiskSource == a.ID {
			return true
		}
	}
	return false
}

// A DiskReport is what a node says of the migration to one of its allocations.
type DiskReport struct {
	NodeID, AllocID string
	Copied          bool
}

// ErrDiskNotWanted refuses a node that asks about the disk of an allocation which it is not to run.
var ErrDiskNotWanted = wire.Errorf(http.StatusConflict, "the allocation is not one that this node is to run")

// SettleDisk ends a migration. It refuses an allocation that has been stopped, whose source a replacement may have been given.
var SettleDisk = store.NewCommand("allocation-disk-settle", func(tx *store.Tx, report DiskReport) (struct{}, error) {
	a := Allocs.Get(tx.Snapshot, report.AllocID)
	if !a.Active() || a.NodeID != report.NodeID {
		return struct{}{}, ErrDiskNotWanted
	}
	if a.DiskSource == "" {
		return struct{}{}, nil
	}
	if source := Allocs.Get(tx.Snapshot, a.DiskSource); source != nil && report.Copied {
		copied := *source
		copied.DiskKept = false
		copied.DiskCopied = true
		SaveDesiredState(tx, copied)
	}
	next := *a
	next.DiskSource = ""
	SaveAlloc(tx, next)
	return struct{}{}, nil
}).Since(store.Level2)
