package driver

import (
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
)

// measureEvery is how long one reading of a cgroup serves every caller.
const measureEvery = time.Second

// A reading is what a task's cgroup has counted since the task started.
type reading struct {
	rss, cache, usage   uint64 // bytes
	user, system        time.Duration
	throttles, heldBack uint64
}

// readMemory takes the memory's kinds by their names under cgroups v1 or v2.
func (r *reading) readMemory(usage uint64, kinds map[string]uint64) {
	r.usage, r.rss, r.cache = usage, kinds["rss"]+kinds["anon"], kinds["cache"]+kinds["file"]
}

// A meter turns a task's readings into its usage.
type meter struct {
	mu    sync.Mutex
	last  reading
	at    time.Time
	usage *api.TaskResourceUsage
}

// measure gives the share of a core used since the last reading, or at first since the start.
// If there is no reading to be had, it says that nothing was measured. The result is shared.
func (m *meter) measure(started time.Time, read func() (reading, error)) *api.TaskResourceUsage {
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
	user, system := percent(r.user-m.last.user), percent(r.system-m.last.system)
	m.last, m.at, m.usage = r, now, &api.TaskResourceUsage{Timestamp: now.UnixNano(), ResourceUsage: &api.ResourceUsage{
		MemoryStats: &api.MemoryStats{RSS: r.rss, Cache: r.cache, Usage: r.usage, Measured: []string{"RSS", "Cache", "Usage"}},
		CpuStats: &api.CpuStats{
			UserMode: user, SystemMode: system, Percent: user + system, ThrottledPeriods: r.throttles, ThrottledTime: r.heldBack,
			Measured: []string{"System Mode", "User Mode", "Percent", "Throttled Periods", "Throttled Time"},
		},
	}}
	return m.usage
}
