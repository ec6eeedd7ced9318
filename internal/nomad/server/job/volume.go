package job

import (
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/jobspec"
)

// mountNeeds returns what the caller lacks for spec's volumes. spec need not have been prepared.
// on is Permission.On, or OnStored if the caller cannot know the volumes' names.
func mountNeeds(r *route.Request, spec *api.Job, on func(acl.Permission, string) acl.Need) (needs []acl.Need) {
	needs = csiNeeds(r, spec)
	writes := map[string]bool{}
	for _, group := range spec.TaskGroups {
		if group == nil {
			continue
		}
		for _, v := range group.Volumes {
			if v != nil && v.Type != jobspec.CSIVolume {
				writes[v.Source] = writes[v.Source] || !v.ReadOnly
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(writes)) {
		switch need := on(acl.MountReadWrite, name); {
		case len(needs) == maxNamed:
			return needs
		case writes[name]:
			if !r.Uses(need) {
				needs = append(needs, need)
			}
		case !r.Uses(on(acl.MountReadOnly, name)) && !r.Uses(need):
			needs = append(needs, on(acl.MountReadOnly, name))
		}
	}
	return needs
}
