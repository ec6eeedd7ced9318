package client

import (
	"context"
	"errors"
	"slices"
	"time"

	"muster/internal/nomad/client/host"
)

// GCSettings say when the directories of allocations that have ended are removed, oldest first.
type GCSettings struct {
	Interval time.Duration `key:"gc_interval" json:"GCInterval"`
	// MaxAllocs counts the allocations on the node, running or not.
	MaxAllocs int `key:"gc_max_allocs" json:"GCMaxAllocs"`
	// The percentages are of the file system that holds the directories.
	DiskPercent  float64 `key:"gc_disk_usage_threshold" json:"GCDiskUsageThreshold"`
	InodePercent float64 `key:"gc_inode_usage_threshold" json:"GCInodeUsageThreshold"`
}

func (r *Runner) collectGarbage(ctx context.Context) {
	limits := r.config.GCSettings
	ticker := time.NewTicker(limits.Interval)
	defer ticker.Stop()
	for {
		measure := false
		select {
		case <-ticker.C:
			measure = true
		case <-r.crowded:
		case <-ctx.Done():
			return
		}
		err := r.collect(func(a *allocation, held int) bool {
			if held > limits.MaxAllocs || a.holds(func() bool { return a.forgotten }) {
				return true
			}
			if measure {
				disk := host.Disk(r.config.AllocDir)
				measure = disk.UsedPercent > limits.DiskPercent || disk.InodesUsedPercent > limits.InodePercent
			}
			return measure
		})
		if err != nil {
			r.logger.Warn("an allocation's directory could not be removed", "error", err)
		}
	}
}

// collect offers pick each allocation that can be spared, oldest first, with how many the node holds.
func (r *Runner) collect(pick func(a *allocation, held int) bool) (err error) {
	all := r.all()
	ends, awaited := map[*allocation]time.Time{}, map[string]bool{}
	var spare []*allocation
	for _, a := range all {
		var heir bool
		a.locked(func() {
			// Until the servers know of its end, they would have it run again.
			if a.ended() && a.endReported {
				spare, ends[a] = append(spare, a), a.Ended
			}
			heir = !a.Admitted && !a.ended() && *a.group().EphemeralDisk.Sticky
		})
		if heir {
			for _, id := range a.ancestors() {
				awaited[id] = true
			}
		}
	}
	slices.SortFunc(spare, func(a, b *allocation) int { return ends[a].Compare(ends[b]) })
	held := len(all)
	for _, a := range spare {
		if !awaited[a.id] && r.ctx.Err() == nil && pick(a, held) {
			held, err = held-1, errors.Join(err, r.remove(a))
		}
	}
	return err
}

func (r *Runner) remove(a *allocation) error {
	if err := a.dir.Remove(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.allocs, a.id)
	r.collected[a.id] = true
	a.locked(func() { a.removed = true })
	r.saves.mark(a)
	return nil
}
