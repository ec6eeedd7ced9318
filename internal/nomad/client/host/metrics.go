package host

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/metric"
)

// MemoryMetrics adds the machine's memory in bytes, under the names that Consul and Nomad share after the prefix.
func MemoryMetrics(set *metric.Set, prefix string, memory *api.HostMemoryStats, labels []metric.Label) {
	set.Gauge(prefix+".memory.total", float64(memory.Total), labels...)
	set.Gauge(prefix+".memory.available", float64(memory.Available), labels...)
	set.Gauge(prefix+".memory.used", float64(memory.Used), labels...)
	set.Gauge(prefix+".memory.free", float64(memory.Free), labels...)
}

// CoreMetrics adds how one core spends its time, in percent.
func CoreMetrics(set *metric.Set, prefix string, core *api.HostCPUStats, labels []metric.Label) {
	set.Gauge(prefix+".cpu.user", core.User, labels...)
	set.Gauge(prefix+".cpu.system", core.System, labels...)
	set.Gauge(prefix+".cpu.idle", core.Idle, labels...)
	set.Gauge(prefix+".cpu.total", 100-core.Idle, labels...)
}

// DiskMetrics adds how full a file system is.
func DiskMetrics(set *metric.Set, prefix string, disk *api.HostDiskStats, labels []metric.Label) {
	set.Gauge(prefix+".disk.size", float64(disk.Size), labels...)
	set.Gauge(prefix+".disk.used", float64(disk.Used), labels...)
	set.Gauge(prefix+".disk.available", float64(disk.Available), labels...)
	set.Gauge(prefix+".disk.used_percent", disk.UsedPercent, labels...)
	set.Gauge(prefix+".disk.inodes_percent", disk.InodesUsedPercent, labels...)
}
