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

func (c *Client) collectGarbage(ctx context.Context) {
	limits := c.config.GCSettings
	ticker := time.NewTicker(limits.Interval)
	defer ticker.Stop()
	for {
		measure := false
		select {
		case <-ticker.C:
			measure = true
		case <-c.wakeGC:
		case <-ctx.Done():
			return
		}
		c.deleteMigratedDisks()
		err := c.collect(func(a *allocRunner, held int) bool {
			if a.holds(a.keepsDisk) {
				return false
			}
			if held > limits.MaxAllocs || a.holds(func() bool { return a.collectedByServers }) {
				return true
			}
			if measure {
				disk := host.Disk(c.config.AllocDir)
				measure = disk.UsedPercent > limits.DiskPercent || disk.InodesUsedPercent > limits.InodePercent
			}
			return measure
		})
		if err != nil {
			c.logger.Warn("an allocation's directory could not be removed", "error", err)
		}
	}
}

// collect removes the allocations that pick accepts. pick is given each allocation
// that is eligible for garbage collection, oldest first, with the number that the node holds.
func (c *Client) collect(pick func(a *allocRunner, held int) bool) (err error) {
	all := c.all()
	ends, awaited := map[*allocRunner]time.Time{}, map[string]bool{}
	var eligible []*allocRunner
	for _, a := range all {
		var needsStickyData bool
		a.locked(func() {
			// Until the servers know of its end, they would have it run again.
			if a.ended() && a.endReported {
				eligible = append(eligible, a)
				ends[a] = a.Ended
			}
			needsStickyData = !a.SetUp && !a.ended() && *a.group().EphemeralDisk.Sticky
		})
		if needsStickyData {
			for _, id := range a.previousAllocs() {
				awaited[id] = true
			}
		}
	}
	slices.SortFunc(eligible, func(a, b *allocRunner) int { return ends[a].Compare(ends[b]) })
	held := len(all)
	for _, a := range eligible {
		if !awaited[a.id] && c.ctx.Err() == nil && pick(a, held) {
			held--
			err = errors.Join(err, c.remove(a))
		}
	}
	return err
}

func (c *Client) remove(a *allocRunner) error {
	if err := a.hooks.destroy(); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.allocs, a.id)
	c.collected[a.id] = true
	a.locked(func() { a.removed = true })
	c.saves.mark(a)
	return nil
}
