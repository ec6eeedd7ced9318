package keys

import (
	"cmp"
	"context"
	"crypto/x509"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/auth/identity"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/alloc"
	"muster/internal/store"
)

// ConsulIdentity is the name of the identity that a task logs in to Consul with.
const ConsulIdentity = "consul_default"

// ConsulDefaults are the identities for logging in to Consul where a job names none. They are set in Nomad's consul block.
type ConsulDefaults struct {
	Service DefaultIdentity `key:"service_identity" json:"ServiceIdentity"`
	Task    DefaultIdentity `key:"task_identity" json:"TaskIdentity"`
}

// A DefaultIdentity is what a workload shows to Consul's auth method. One without an audience is not given.
type DefaultIdentity struct {
	Audience []string `key:"aud"`
	TTL      time.Duration
}

func (id DefaultIdentity) orNil() *api.WorkloadIdentity {
	if len(id.Audience) == 0 {
		return nil
	}
	return &api.WorkloadIdentity{Audience: id.Audience, TTL: id.TTL}
}

// FetchConsulIdentity has the leader sign the identity that a service or, for "", a task
// logs in to Consul with. It is empty if neither the job nor the servers give one.
func FetchConsulIdentity(ctx context.Context, servers *link.Link, allocID, task, service string) (acl.Secret, error) {
	jwt, _, err := fetch(ctx, servers, identityRequest{AllocID: allocID, Task: task, Name: ConsulIdentity, Service: service})
	return jwt, err
}

func (d ConsulDefaults) identity(group *api.TaskGroup, asked identityRequest) (*api.WorkloadIdentity, error) {
	if asked.Service == "" {
		if !slices.ContainsFunc(group.Tasks, func(t *api.Task) bool { return t.Name == asked.Task }) {
			return nil, wire.NotFound("the allocation has no task %.128q", asked.Task)
		}
		id := cmp.Or(identityOf(group, asked.Task, ConsulIdentity), d.Task.orNil())
		if id != nil {
			id = &api.WorkloadIdentity{Name: ConsulIdentity, Audience: id.Audience, TTL: id.TTL}
		}
		return id, nil
	}
	for s := range jobspec.Services(group) {
		if s.Provider == api.ServiceProviderConsul && jobspec.MayExpandTo(s.Name, asked.Service) {
			return cmp.Or(s.Identity, d.Service.orNil()), nil
		}
	}
	return nil, wire.NotFound("the allocation has no service %.128q in Consul", asked.Service)
}

// The tokens that an allocation's identities log in for end with it.
func init() {
	live := func(a *alloc.Alloc) bool { return a != nil && !a.Ended() }
	alloc.Table.OnChange("30-end-tokens", func(tx *store.Tx, before, after *alloc.Alloc) {
		if live(before) && !live(after) {
			identity.EndAllocation(tx, before.ID)
		}
	})
	identity.Scheduler.Live = func(s *store.Snapshot, allocID string) bool { return live(alloc.Table.Get(s, allocID)) }
	identity.Scheduler.Holder = func(s *store.Snapshot, jwt acl.Secret) string {
		if c, err := verify(s, jwt); err == nil {
			return c.AllocID
		}
		return ""
	}
	identity.Scheduler.Keys = func(s *store.Snapshot, keyID string) []jose.JSONWebKey {
		if k := Table.Get(s, keyID); k != nil {
			if public, err := x509.ParsePKCS1PublicKey(k.Public); err == nil {
				return []jose.JSONWebKey{{Key: public}}
			}
		}
		return nil
	}
}
