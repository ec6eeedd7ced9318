package keys

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

func orNil(id nodeapi.DefaultIdentity) *api.WorkloadIdentity {
	if len(id.Audience) == 0 {
		return nil
	}
	return &api.WorkloadIdentity{Audience: id.Audience, TTL: id.TTL}
}

// consulIdentity returns the identity that a task or a service logs in to Consul with: the job's own, or else the default. It may be nil.
func consulIdentity(d nodeapi.ConsulDefaults, group *api.TaskGroup, asked nodeapi.IdentityRequest) (*api.WorkloadIdentity, error) {
	if asked.Service == "" {
		if !slices.ContainsFunc(group.Tasks, func(t *api.Task) bool { return t.Name == asked.Task }) {
			return nil, wire.NotFound("the allocation has no task %.128q", asked.Task)
		}
		id := cmp.Or(identityOf(group, asked.Task, nodeapi.ConsulIdentity), orNil(d.Task))
		if id != nil {
			id = &api.WorkloadIdentity{Name: nodeapi.ConsulIdentity, Audience: id.Audience, TTL: id.TTL}
		}
		return id, nil
	}
	for s := range jobspec.Services(group) {
		if s.Provider == api.ServiceProviderConsul && jobspec.MayExpandTo(s.Name, asked.Service) {
			return cmp.Or(s.Identity, orNil(d.Service)), nil
		}
	}
	return nil, wire.NotFound("the allocation has no service %.128q in Consul", asked.Service)
}
