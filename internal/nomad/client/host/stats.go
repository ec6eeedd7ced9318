package host

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/disk"
	platform "github.com/shirou/gopsutil/v4/host"
	"github.com/shirou/gopsutil/v4/mem"
)

const (
	// A measurement serves for freshFor. The next covers the time since, unless
	// that is over staleAfter: then it samples the cores for sampleTime.
	freshFor   = time.Second
	staleAfter = time.Minute
	sampleTime = 200 * time.Millisecond
)

// A Meter measures the machine's load, when asked. Set its exported fields before first use.
type Meter struct {
	AllocDir   string
	MHzPerCore float64

	mu    sync.Mutex
	last  *api.HostStats
	times []cpu.TimesStat
	at    time.Time
}

// Measure returns statistics that nobody may modify.
func (m *Meter) Measure() (*api.HostStats, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.at) < freshFor {
		return m.last, nil
	} else if time.Since(m.at) > staleAfter {
		m.times, _ = cpu.Times(true)
		time.Sleep(sampleTime)
	}
	times, err := cpu.Times(true)
	if err != nil {
		return nil, err
	}
	memory, err := mem.VirtualMemory()
	if err != nil {
		return nil, err
	}
	stats := &api.HostStats{
		Memory:        &api.HostMemoryStats{Total: memory.Total, Available: memory.Available, Used: memory.Used, Free: memory.Free},
		AllocDirStats: Disk(m.AllocDir),
	}
	stats.Uptime, _ = platform.Uptime()
	for i, now := range times[:min(len(times), len(m.times))] {
		before := m.times[i]
		elapsed := max(busy(now)-busy(before)+idle(now)-idle(before), 1e-9)
		percent := func(seconds float64) float64 { return 100 * max(seconds, 0) / elapsed }
		stats.CPU = append(stats.CPU, &api.HostCPUStats{
			CPU: now.CPU, User: percent(now.User - before.User), System: percent(now.System - before.System), Idle: percent(idle(now) - idle(before)),
		})
		stats.CPUTicksConsumed += percent(busy(now)-busy(before)) / 100 * m.MHzPerCore
	}
	partitions, _ := disk.Partitions(false)
	for _, p := range partitions {
		stats.DiskStats = append(stats.DiskStats, usage(p, p.Mountpoint))
	}
	m.last = stats
	m.times = times
	m.at = time.Now()
	return stats, nil
}

func busy(t cpu.TimesStat) float64 { return t.User + t.System + t.Nice + t.Irq + t.Softirq + t.Steal }
func idle(t cpu.TimesStat) float64 { return t.Idle + t.Iowait }

// Disk measures the file system that holds dir. What it cannot learn is zero.
func Disk(dir string) *api.HostDiskStats { return usage(diskOf(dir), dir) }

func usage(p disk.PartitionStat, dir string) *api.HostDiskStats {
	stats := &api.HostDiskStats{Device: p.Device, Mountpoint: p.Mountpoint}
	if u, err := disk.Usage(dir); err == nil {
		stats.Size = u.Total
		stats.Used = u.Used
		stats.Available = u.Free
		stats.UsedPercent = u.UsedPercent
		stats.InodesUsedPercent = u.InodesUsedPercent
	}
	return stats
}

func diskOf(dir string) (found disk.PartitionStat) {
	dir, _ = filepath.EvalSymlinks(dir)
	partitions, _ := disk.Partitions(true)
	for _, p := range partitions {
		if strings.HasPrefix(dir+"/", strings.TrimSuffix(p.Mountpoint, "/")+"/") && len(p.Mountpoint) >= len(found.Mountpoint) {
			found = p
		}
	}
	return found
}

// minFree is the room that a task's start needs on a disk, with a margin.
const minFree = 1 << 20

// Full reports whether the file system of dir has next to no space, or no inodes, left.
func Full(dir string) bool {
	u, err := disk.Usage(dir)
	return err == nil && (u.Total > 0 && u.Free < minFree || u.InodesTotal > 0 && u.InodesFree == 0)
}

// BootID changes whenever the machine starts. It is empty where the system has none.
func BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}
