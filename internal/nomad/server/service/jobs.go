package service

import (
	"cmp"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
)

// maxServiceJobs is how many groups jobsRoute lists.
const maxServiceJobs = 100

var jobsRoute = route.Route{
	Pattern: "GET " + why.ServiceJobsPath + "{name}", Doc: "List the groups, in every namespace, that have a service block with that name",
	Filters: []acl.Permission{acl.ReadJob}, Handle: listServiceJobs,
}

func listServiceJobs(r *route.Request) (any, error) {
	found := []why.ServiceJob{}
	for j := range state.Jobs.Scan(r.State, "") {
		// ACLs come first, so that the reply says nothing of the services of hidden jobs.
		if !r.FilterRow(acl.ReadJob.OnStored(j.Namespace)) {
			continue
		}
		spec := state.SpecAt(r.State, j.JobRef, j.SpecIndex)
		if spec == nil || j.ParentID != "" && j.Active == 0 { // a child that has ended adds nothing to its parent
			continue
		}
		for _, group := range spec.TaskGroups {
			for s := range jobspec.Services(group) {
				if len(found) < maxServiceJobs && strings.EqualFold(string(jobspec.KnownName(spec, group, s)), r.PathValue("name")) {
					found = append(found, why.ServiceJob{
						Namespace: j.Namespace, Job: j.ID, Group: *group.Name, Provider: cmp.Or(s.Provider, "consul"),
						Stopped: j.Stopped, Running: j.Summary[*group.Name].Running,
					})
				}
			}
		}
	}
	return found, nil
}
