package hostvolume

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/scheduler"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func hasVolumeNamed(s *store.Snapshot, n *state.Node, name string) bool {
	return n.HostVolumes[name] != nil || state.HostVolumeNamed(s, n.ID, name) != nil
}

func countOn(s *store.Snapshot, nodeID string) (count int) {
	for range state.HostVolumesOn(s, nodeID) {
		count++
	}
	return count
}

// place returns the ID of the node for a volume: the one that it names, or else the feasible one with the fewest volumes.
func place(s *store.Snapshot, v *state.HostVolume) (string, error) {
	named := v.NodeID != ""
	nodes := state.Nodes.Scan(s, "")
	pool := cmp.Or(v.NodePool, api.NodePoolDefault)
	if named {
		n := state.Nodes.Get(s, v.NodeID)
		if n == nil {
			return "", wire.BadRequest("could not place volume %q: no node has the ID %.64q", v.Name, v.NodeID)
		}
		nodes = slices.Values([]*state.Node{n})
		pool = cmp.Or(v.NodePool, api.NodePoolAll)
	}
	unmet := scheduler.HostVolumeConstraints(v.Constraints)
	isNew := state.HostVolumes.Get(s, v.ID) == nil
	whyNot := func(n *state.Node) string {
		switch {
		case !state.PoolCovers(pool, n.NodePool):
			return fmt.Sprintf("not in the node pool %.128q", pool)
		case !n.Up():
			return "down"
		case !named && !n.Schedulable():
			return "ineligible"
		case n.Level() < store.Level2:
			return "agent must be upgraded"
		case v.PluginID != "" && n.Attributes[nodeapi.HostVolumePluginAttribute(v.PluginID)] == "":
			return fmt.Sprintf("missing host volume plugin %q", v.PluginID)
		case isNew && hasVolumeNamed(s, n, v.Name):
			return "has a host volume of that name"
		}
		return unmet(n)
	}
	best, fewest := "", 0
	refused := map[string]int{}
	for n := range nodes {
		if why := whyNot(n); why != "" {
			refused[why]++
		} else if count := countOn(s, n.ID); best == "" || count < fewest {
			best = n.ID
			fewest = count
		}
	}
	if best != "" {
		return best, nil
	}
	var causes []string
	for _, why := range slices.Sorted(maps.Keys(refused)) {
		causes = append(causes, fmt.Sprintf("%s (%d)", why, refused[why]))
	}
	return "", wire.BadRequest("could not place volume %q on any node: %s", v.Name, cmp.Or(strings.Join(causes, "; "), "there are none"))
}
