package job

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// csiNeeds returns what the caller lacks for spec's CSI volumes and plugins. spec need not have been prepared.
func csiNeeds(r *route.Request, spec *api.Job) (needs []acl.Need) {
	add := func(need acl.Need) {
		if len(needs) < maxNamed && !slices.Contains(needs, need) && !r.Uses(need) {
			needs = append(needs, need)
		}
	}
	if slices.ContainsFunc(spec.TaskGroups, hasCSIVolume) {
		add(acl.CSIMountVolume.On(*spec.Namespace))
		add(acl.PluginRead.Need())
	}
	for _, id := range state.CSIPluginIDs(spec) {
		add(acl.CSIRegisterPlugin.On(*spec.Namespace))
		// A plugin's ID has no namespace, and whoever runs it is sent the secrets of its volumes.
		for _, other := range state.CSIPluginJobs(r.State, id) {
			if *other.Namespace != *spec.Namespace {
				add(acl.CSIRegisterPlugin.OnStored(*other.Namespace))
			}
		}
	}
	return needs
}

func hasCSIVolume(group *api.TaskGroup) bool {
	if group == nil {
		return false
	}
	for _, v := range group.Volumes {
		if v != nil && v.Type == jobspec.CSIVolume {
			return true
		}
	}
	return false
}
