package keys

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/auth/login"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func orNil(id nodeapi.DefaultIdentity) *api.WorkloadIdentity {
	if len(id.Audience) == 0 {
		return nil
	}
	return &api.WorkloadIdentity{Audience: id.Audience, TTL: id.TTL}
}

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

// The tokens that an allocation's identities log in for end with it.
func init() {
	state.Allocs.OnChange("30-end-tokens", func(tx *store.Tx, before, after *state.Alloc) {
		if isLive(before) && !isLive(after) {
			login.EndAllocation(tx, before.ID)
		}
	})
}
