package jobspec

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// envoyOnlySettings are the keys of a sidecar_task's config that choose Envoy's image, or tune its container.
// Muster's proxy has no container, and does the same work without them.
var envoyOnlySettings = strings.Fields(`image force_pull image_pull_timeout auth auth_soft_fail load os arch variant socket
	runtime init labels logging healthchecks ports privileged cap_add cap_drop readonly_rootfs userns
	memory_hard_limit memory_reservation memory_swap memory_swappiness cpu_hard_limit cpu_cfs_period
	pids_limit oom_score_adj shm_size ulimit container_exists_attempts`)

// sidecarTask warns of the driver and settings that only Envoy would need, and refuses those that would change what the proxy does.
func (p checker) sidecarTask(task *api.SidecarTask) {
	if task == nil {
		return
	}
	unused := ignored("Muster's own proxy runs, in no container")
	if InContainer(task.Driver) {
		unused.report(p.in("driver"), "driver")
	} else if task.Driver != "" {
		lacks(otherProxies).report(p.in("driver"), "driver")
	}
	for _, key := range slices.Sorted(maps.Keys(task.Config)) {
		if slices.Contains(envoyOnlySettings, key) {
			unused.report(p.in("config").in(key), key)
		} else {
			lacks(otherProxies).report(p.in("config").in(key), key)
		}
	}
}
