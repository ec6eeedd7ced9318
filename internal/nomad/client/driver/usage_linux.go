package driver

import (
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
)

// measureEvery is how long one reading of a cgroup serves every caller.
const measureEvery = time.Second

// A cgroupSample is what a task's cgroup has counted since the task started.
type cgroupSample struct {
	rss, cache, usage               uint64 // bytes
	user, system                    time.Duration
	throttledPeriods, throttledTime uint64
	onlyUsage                       bool // the kinds of memory are unknown, as under Podman
}

// readMemory reads the kinds of memory under the names that cgroups v1 or v2 gives them.
func (r *cgroupSample) readMemory(usage uint64, kinds map[string]uint64) {
	r.usage = usage
	r.onlyUsage = len(kinds) == 0
	r.rss = kinds["rss"] + kinds["anon"]
	r.cache = kinds["cache"] + kinds["file"]
}

// A usageMeter turns a task's readings into its usage.
type usageMeter struct {
	mu    sync.Mutex
	last  cgroupSample
	at    time.Time
	usage *api.TaskResourceUsage
}

// measure gives the share of a core used since the last reading, or at first since the start.
// If there is no reading to be had, it says that nothing was measured. The result is shared.
func (m *usageMeter) measure(started time.Time, read func() (cgroupSample, error)) *api.TaskResourceUsage {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.usage == nil {
		m.at = started
	} else if time.Since(m.at) < measureEvery {
		return m.usage
	}
	r, err := read()
	now := time.Now()
	if err != nil {
		return &api.TaskResourceUsage{Timestamp: now.UnixNano(), ResourceUsage: &api.ResourceUsage{
			MemoryStats: &api.MemoryStats{Measured: []string{}}, CpuStats: &api.CpuStats{Measured: []string{}},
		}}
	}
	percent := func(d time.Duration) float64 { return 100 * float64(max(d, 0)) / float64(max(now.Sub(m.at), 1)) }
	user := percent(r.user - m.last.user)
	system := percent(r.system - m.last.system)
	m.last = r
	m.at = now
	m.usage = &api.TaskResourceUsage{Timestamp: now.UnixNano(), ResourceUsage: &api.ResourceUsage{
		MemoryStats: &api.MemoryStats{RSS: r.rss, Cache: r.cache, Usage: r.usage, Measured: []string{"RSS", "Cache", "Usage"}},
		CpuStats: &api.CpuStats{
			UserMode: user, SystemMode: system, Percent: user + system, ThrottledPeriods: r.throttledPeriods, ThrottledTime: r.throttledTime,
			Measured: []string{"System Mode", "User Mode", "Percent", "Throttled Periods", "Throttled Time"},
		},
	}}
	if r.onlyUsage {
		m.usage.ResourceUsage.MemoryStats.Measured = []string{"Usage"}
	}
	return m.usage
}
