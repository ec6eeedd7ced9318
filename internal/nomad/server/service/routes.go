package service

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/alloc"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// Routes returns the routes for services.
func Routes() []route.Route {
	readJob := []acl.Permission{acl.ReadJob}
	watchAll := route.Watching(Table.Topic())
	asWorkload := []acl.Permission{acl.ReadServices}
	return []route.Route{updateRoute, jobsRoute, {
		Pattern: "GET /v1/services", Doc: "List the names and tags of services (`?prefix`)", Filters: readJob, MayCheck: asWorkload, Watch: watchAll, Handle: listNames,
	}, {
		Pattern: "GET /v1/service/{name}", Doc: "List a service's registrations (`?choose=COUNT|KEY` picks a stable few)", Filters: readJob, MayCheck: asWorkload, Handle: listOne,
		Watch: func(r *route.Request) store.Topic {
			if r.Namespace() == authz.AllNamespaces {
				return Table.Topic()
			}
			return store.Exactly(topicPrefix + store.Key(r.Namespace(), r.PathValue("name")))
		},
	}, authz.AnyOf(authz.SubmitJobOr("delete-service-registration"), route.Route{
		Pattern: "DELETE /v1/service/{name}/{id...}", Doc: "Delete a registration",
		Handle: func(r *route.Request) (any, error) {
			_, err := remove.Run(r.Context(), r, store.Key(r.Namespace(), r.PathValue("name"), r.PathValue("id")))
			return nil, err
		},
	}), {
		Pattern: "GET /v1/job/{job}/services", Doc: "List the registrations of a job's allocations", Filters: readJob, Watch: watchAll,
		Handle: func(r *route.Request) (any, error) {
			ref := job.RefInPath(r)
			if _, err := authz.ListScope(r, acl.ReadJob); err != nil {
				return nil, err
			} else if state.GetJob(r.State, ref) == nil {
				return nil, wire.NotFound("job not found")
			}
			return route.Filter(r, slices.Collect(byJob.Find(r.State, ref.Key())))
		},
	}, {
		Pattern: "GET /v1/allocation/{id}/services", Doc: "List an allocation's registrations", Filters: readJob, Watch: watchAll,
		Handle: func(r *route.Request) (any, error) {
			a, err := alloc.Require(r, r.PathValue("id"), acl.ReadJob)
			if err != nil {
				return nil, err
			}
			return route.Filter(r, slices.Collect(byAlloc.Find(r.State, a.ID)))
		},
	}}
}

// listScope decides who may read the services of the namespace that a request names.
func listScope(r *route.Request) (authz.Scope, error) {
	if r.Allows(acl.ReadServices.On(r.Namespace())) {
		return authz.ListScope(r, acl.ReadServices)
	}
	return authz.ListScope(r, acl.ReadJob)
}

// samples returns, in order, one registration for each set of tags of the services that the caller may see,
// among those whose name, with a store.Separator after it, starts with prefix.
func samples(r *route.Request, prefix string) (rows []*api.ServiceRegistration, _ error) {
	scope, err := listScope(r)
	if err != nil {
		return nil, err
	}
	for s := range byTags.DistinctUnder(r.State, scope.Prefix(prefix)) {
		if scope.Includes(s.Namespace) && strings.HasPrefix(s.ServiceName+store.Separator, prefix) {
			rows = append(rows, s)
		}
	}
	return rows, nil
}

// visible returns, in order, all the registrations of those services that ?filter accepts.
func visible(r *route.Request, prefix string) ([]*api.ServiceRegistration, error) {
	services, err := samples(r, prefix)
	if err != nil {
		return nil, err
	}
	services = slices.CompactFunc(services, func(a, b *api.ServiceRegistration) bool {
		return a.Namespace == b.Namespace && a.ServiceName == b.ServiceName
	})
	var rows []*api.ServiceRegistration
	for _, s := range services {
		rows = slices.AppendSeq(rows, Table.Scan(r.State, store.Key(s.Namespace, s.ServiceName, "")))
	}
	return route.Filter(r, rows)
}

func listNames(r *route.Request) (any, error) {
	find := visible
	if r.Query.Get("filter") == "" {
		find = samples
	}
	rows, err := find(r, r.Query.Get("prefix"))
	list := []*api.ServiceRegistrationListStub{}
	var space *api.ServiceRegistrationListStub
	var stub *api.ServiceRegistrationStub
	for _, s := range rows {
		if space == nil || space.Namespace != s.Namespace {
			space = &api.ServiceRegistrationListStub{Namespace: s.Namespace}
			stub = nil
			list = append(list, space)
		}
		if stub == nil || stub.ServiceName != s.ServiceName {
			stub = &api.ServiceRegistrationStub{ServiceName: s.ServiceName, Tags: []string{}}
			space.Services = append(space.Services, stub)
		}
		for _, tag := range s.Tags {
			if i, found := slices.BinarySearch(stub.Tags, tag); !found {
				stub.Tags = slices.Insert(stub.Tags, i, tag)
			}
		}
	}
	return list, err
}

func listOne(r *route.Request) (any, error) {
	rows, err := visible(r, r.PathValue("name")+store.Separator)
	if err != nil {
		return nil, err
	}
	rows, err = route.Page(r, rows, func(s *api.ServiceRegistration) string { return s.Namespace + "." + s.ID })
	if err != nil || !r.Query.Has("choose") {
		return rows, err
	}
	return choose(rows, r.Query.Get("choose"))
}

// choose picks by rendezvous hashing: a key keeps its picks while other instances come and go.
func choose(rows []*api.ServiceRegistration, parameter string) ([]*api.ServiceRegistration, error) {
	number, seed, _ := strings.Cut(parameter, "|")
	count, err := strconv.ParseUint(number, 10, 31)
	if err != nil || seed == "" {
		return nil, wire.BadRequest("Invalid value for ?choose: %.64q is not COUNT|KEY", parameter)
	}
	ranks := map[*api.ServiceRegistration][]byte{}
	for _, s := range rows {
		sum := sha256.Sum256([]byte(store.Key(seed, s.ID)))
		ranks[s] = sum[:]
	}
	slices.SortFunc(rows, func(a, b *api.ServiceRegistration) int { return bytes.Compare(ranks[a], ranks[b]) })
	return rows[:min(int(count), len(rows))], nil
}
