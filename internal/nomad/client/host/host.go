// Package host describes and measures the machine that a client runs on. It asks nothing of the network.
package host

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"runtime"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"
	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/disk"
	platform "github.com/shirou/gopsutil/v4/host"
	"github.com/shirou/gopsutil/v4/mem"

	"muster/internal/lib/cpuset"
	"muster/internal/lib/version"
	"muster/internal/nomad/jobspec"
)

const (
	megabyte = 1 << 20
	// assumedMHz is the speed of a core that does not tell its own, as on many ARM machines.
	assumedMHz = 1000
)

// Describe returns a node that has the machine's attributes, resources and networks, and nothing else.
// The bridge of the allocations gives it an address only if the settings name that interface.
func Describe(c Settings, allocDir, bridge string) (*api.Node, error) {
	memory, err := mem.VirtualMemory()
	if err != nil {
		return nil, fmt.Errorf("measure the memory: %w", err)
	}
	volume, err := disk.Usage(allocDir)
	if err != nil {
		return nil, fmt.Errorf("measure the disk of %s: %w", allocDir, err)
	}
	networks, err := findNetworks(c, bridge)
	if err != nil {
		return nil, err
	}
	var core cpu.InfoStat
	if cores, _ := cpu.Info(); len(cores) > 0 {
		core = cores[0]
	}
	cores := runtime.NumCPU()
	speed := cmp.Or(int(core.Mhz), assumedMHz)
	compute := cmp.Or(c.CPU, cores*speed)
	reservable, kept := c.divideCores(cpuset.Usable())
	c.Reserved.CPU += kept * (compute / cores)
	memoryBytes := cmp.Or(uint64(c.MemoryMB)*megabyte, memory.Total)
	total := cmp.Or(uint64(c.DiskTotalMB)*megabyte, volume.Total)
	// As in Nomad, what is free now does not count: much of the rest may be the allocations' own.
	offered := cmp.Or(uint64(c.DiskFreeMB)*megabyte, total)

	hostname, _ := os.Hostname()
	kernel, _ := platform.KernelVersion()
	machine, _ := platform.KernelArch()
	system, _, release, _ := platform.PlatformInformation()
	attributes := map[string]string{
		"kernel.name": runtime.GOOS, "kernel.version": kernel, "kernel.arch": machine, "os.name": system, "os.version": release,
		"os.signals": strings.Join(jobspec.Signals, ","),
		"cpu.arch":   runtime.GOARCH, "cpu.modelname": core.ModelName, "cpu.numcores": strconv.Itoa(cores), "cpu.frequency": strconv.Itoa(speed),
		"cpu.totalcompute": strconv.Itoa(compute), "cpu.usablecompute": strconv.Itoa(max(compute-c.Reserved.CPU, 0)),
		"memory.totalbytes": fmt.Sprint(memoryBytes), "unique.hostname": hostname, "unique.network.ip-address": networks[0].IP,
		"unique.storage.volume": diskOf(allocDir).Device, "unique.storage.bytestotal": fmt.Sprint(total),
		"nomad.version": version.Nomad, "nomad.revision": version.Revision(), "nomad.service_discovery": "true",
	}
	attributes["kernel.landlock"] = landlockVersion()
	attributes["cpu.reservablecores"] = strconv.Itoa(len(reservable))
	maps.Copy(attributes, sysfsAttributes(os.DirFS("/sys")))
	maps.DeleteFunc(attributes, func(_, value string) bool { return value == "" })

	resources := &api.NodeResources{Networks: networks, MinDynamicPort: c.MinDynamicPort, MaxDynamicPort: c.MaxDynamicPort}
	resources.Cpu = api.NodeCpuResources{CpuShares: int64(compute), TotalCpuCores: uint16(cores), ReservableCpuCores: reservable}
	resources.Memory.MemoryMB = int64(memoryBytes / megabyte)
	resources.Disk.DiskMB = int64(offered / megabyte)
	return &api.Node{
		Attributes: attributes, NodeResources: resources, ReservedResources: c.Reserved.resources(), HostNetworks: c.hostNetworks(),
		// Nomad's older spelling of the same, which its CLI still reads.
		Resources: &api.Resources{CPU: &compute, MemoryMB: new(int(resources.Memory.MemoryMB)), DiskMB: new(int(resources.Disk.DiskMB)), Networks: networks[:1]},
		Reserved:  &api.Resources{CPU: new(c.Reserved.CPU), MemoryMB: new(c.Reserved.Memory), DiskMB: new(c.Reserved.Disk)},
	}, nil
}
