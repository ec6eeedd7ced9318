package search

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"
	"github.com/hashicorp/nomad/api/contexts"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/csi"
	"muster/internal/nomad/server/diagnose"
	"muster/internal/nomad/server/service"
	"muster/internal/nomad/server/state"
	"muster/internal/nomad/server/variable"
	words "muster/internal/ops/search"
)

// A Source finds one kind of row for Muster's own search.
type Source = words.Source

// wordsRoute returns Muster's own search. Unlike Nomad's, it covers every namespace unless the request names one.
func wordsRoute(jobs diagnose.Overviews, others []Source) route.Route {
	return words.Route(append([]Source{
		source("jobs", kindOf(contexts.Jobs), func(f *finder) { findJobs(f, jobs) }),
		source("allocations", kindOf(contexts.Allocs), findAllocs),
		source("clients", kindOf(contexts.Nodes), findClients),
		source("deployments", kindOf(contexts.Deployments), findDeployments),
		source("evaluations", kindOf(contexts.Evals), findEvals),
		source("variables", kindOf(contexts.Variables), findVariables),
		source("host-volumes", kindOf(contexts.HostVolumes), findHostVolumes),
		source("csi-volumes", kindOf(contexts.Volumes), findCSIVolumes, csi.ListPermissions[1:]...),
		source("job-services", kind{permission: acl.ReadJob}, findServices, acl.ReadServices),
	}, others...)...)
}

func kindOf(context contexts.Context) kind {
	return kinds[slices.IndexFunc(kinds, func(k kind) bool { return k.context == context })]
}

func namespaceOf(r *route.Request) string {
	return cmp.Or(r.Query.Get("namespace"), authz.AllNamespaces)
}

// A finder is one request's search of one kind.
type finder struct {
	*words.Search
	r            *route.Request
	kind         kind
	namespace    string
	alternatives []acl.Permission
}

func source(name string, k kind, find func(*finder), alternatives ...acl.Permission) Source {
	return Source{
		Kind: name, Filters: []acl.Permission{k.permission}, Alternatives: alternatives,
		NeedOfAll: func(r *route.Request, _ acl.Permission) acl.Need { return k.needOver(acl.Tree, namespaceOf(r)) },
		Find:      func(r *route.Request, s *words.Search) { find(&finder{s, r, k, namespaceOf(r), alternatives}) },
	}
}

// includes reports whether a row was asked for, and the caller may list it.
func (f *finder) includes(namespace, id string) bool {
	if namespace != "" && namespace != f.namespace && f.namespace != authz.AllNamespaces {
		return false
	}
	allows := func(p acl.Permission) bool { return f.r.Allows(p.On(namespace)) }
	return f.r.Allows(f.kind.need(object{id: id, namespace: namespace})) || slices.ContainsFunc(f.alternatives, allows)
}

// A states holds the words for a row's state, some of them empty. It is an array so that it is not allocated.
type states [4]string

func (s states) list() []string {
	return slices.DeleteFunc(slices.Clone(s[:]), func(word string) bool { return word == "" })
}

func wordIf(holds bool, word string) string {
	if holds {
		return word
	}
	return ""
}

func findJobs(f *finder, jobs diagnose.Overviews) {
	for j := range state.Jobs.Scan(f.r.State, "") {
		if !f.includes(j.Namespace, j.ID) {
			continue
		}
		is := states{j.Status, wordIf(j.Periodic, "periodic"), wordIf(j.Parameterized, "parameterized")}
		switch {
		case f.r.Allows(acl.ReadJob.OnStored(j.Namespace)):
			is[0] = string(jobs.Condition(f.r.State, j))
		case j.Stopped:
			is[0] = string(diagnose.Stopped)
		case j.Status == state.JobRunning: // which says only that it is meant to run
			is[0] = "active"
		}
		f.Name(j.ID)
		f.State(is[:]...)
		f.State(j.Type, wordIf(j.Stopped, string(diagnose.Stopped)), wordIf(j.Status != state.JobRunning, j.Status))
		f.EndRow(func() words.Result { return words.Result{Name: j.ID, Namespace: j.Namespace, States: is.list()} })
	}
}

func findClients(f *finder) {
	for n := range state.Nodes.Scan(f.r.State, "") {
		if !f.includes("", n.ID) {
			continue
		}
		is := states{n.Status, wordIf(n.DrainStrategy != nil, "draining"), wordIf(n.SchedulingEligibility == api.NodeSchedulingIneligible, api.NodeSchedulingIneligible)}
		f.Name(n.Name)
		f.ID(n.ID)
		f.Text(n.HTTPAddr)
		f.State(is[:]...)
		f.State(n.SchedulingEligibility)
		f.EndRow(func() words.Result { return words.Result{Name: n.Name, ID: n.ID, States: is.list()} })
	}
}

func findDeployments(f *finder) {
	for d := range state.Deployments.Scan(f.r.State, "") {
		f.compareOfJob(d.ID, d.Job(), d.Status)
	}
}

func findEvals(f *finder) {
	for e := range state.Evals.Scan(f.r.State, "") {
		f.compareOfJob(e.ID, state.JobRefOfEval(e), e.Status)
	}
}

// compareOfJob compares a row that is found by its ID alone, and is named for its job.
func (f *finder) compareOfJob(id string, job state.JobRef, status string) {
	if !f.includes(job.Namespace, id) {
		return
	}
	f.ID(id)
	f.EndRow(func() words.Result {
		return words.Result{Name: job.ID, ID: id, Namespace: job.Namespace, Parent: job.ID, States: []string{status}}
	})
}

func findVariables(f *finder) {
	for v := range variable.Table.Scan(f.r.State, "") {
		if f.includes(v.Namespace, v.Path) {
			f.Name(v.Path)
			f.EndRow(func() words.Result { return words.Result{Name: v.Path, Namespace: v.Namespace} })
		}
	}
}

func findHostVolumes(f *finder) {
	for v := range state.HostVolumes.Scan(f.r.State, "") {
		if !f.includes(v.Namespace, v.ID) {
			continue
		}
		status := string(v.State())
		f.Name(v.Name)
		f.ID(v.ID)
		f.State(status)
		f.EndRow(func() words.Result {
			return words.Result{Name: v.Name, ID: v.ID, Namespace: v.Namespace, States: []string{status}}
		})
	}
}

func findCSIVolumes(f *finder) {
	for v := range state.CSIVolumes.Scan(f.r.State, "") {
		if f.includes(v.Namespace, v.ID) {
			f.Name(v.ID)
			f.Text(v.Name)
			f.EndRow(func() words.Result { return words.Result{Name: v.ID, Namespace: v.Namespace} })
		}
	}
}

// findServices gives one result for all the registrations of a name, which are neighbours in their table.
func findServices(f *finder) {
	var first *api.ServiceRegistration
	endService := func() {
		if first != nil {
			f.EndRow(func() words.Result { return words.Result{Name: first.ServiceName, Namespace: first.Namespace} })
		}
	}
	for s := range service.Table.Scan(f.r.State, "") {
		if !f.includes(s.Namespace, s.ID) {
			continue
		}
		if first == nil || first.ServiceName != s.ServiceName || first.Namespace != s.Namespace {
			endService()
			first = s
			f.Name(s.ServiceName)
		}
		f.Text(s.Address)
		for _, tag := range s.Tags {
			f.Text(tag)
		}
	}
	endService()
}
