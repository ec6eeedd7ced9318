package search

import (
	"iter"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
	"github.com/hashicorp/nomad/api/contexts"

	"muster/internal/acl"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/csi"
	"muster/internal/nomad/server/state"
	"muster/internal/nomad/server/variable"
	"muster/internal/store"
)

// An object is what a search needs of a row.
type object struct {
	id, namespace string
	row           any
}

// A kind is one type of object, with the permission that its own list needs.
type kind struct {
	context    contexts.Context
	permission acl.Permission
	uuids      bool // its IDs are in lower case
	// objects yields at least those in namespace in, which may be authz.AllNamespaces, whose IDs start with prefix.
	objects func(s *store.Snapshot, in, prefix string) iter.Seq[object]
}

func each[R any](rows iter.Seq[*R], describe func(*R) (id, namespace string)) iter.Seq[object] {
	return func(yield func(object) bool) {
		for row := range rows {
			if id, namespace := describe(row); !yield(object{id, namespace, row}) {
				return
			}
		}
	}
}

// byID is kind.objects for a table whose keys are IDs.
func byID[R any](t *store.Table[R], describe func(*R) (string, string)) func(*store.Snapshot, string, string) iter.Seq[object] {
	return func(s *store.Snapshot, _, prefix string) iter.Seq[object] { return each(t.Scan(s, prefix), describe) }
}

// byName is kind.objects for a table whose keys are a namespace and a name.
func byName[R any](t *store.Table[R], describe func(*R) (string, string)) func(*store.Snapshot, string, string) iter.Seq[object] {
	return func(s *store.Snapshot, in, prefix string) iter.Seq[object] {
		if in == authz.AllNamespaces {
			return each(t.Scan(s, ""), describe)
		}
		return each(t.Scan(s, store.Key(in, prefix)), describe)
	}
}

// fromList is kind.objects for a table with built-in rows.
func fromList[R any](all func(*store.Snapshot) []*R, name func(*R) string) func(*store.Snapshot, string, string) iter.Seq[object] {
	return func(s *store.Snapshot, _, _ string) iter.Seq[object] {
		rows := all(s)
		slices.SortFunc(rows, func(a, b *R) int { return strings.Compare(name(a), name(b)) })
		return each(slices.Values(rows), func(row *R) (string, string) { return name(row), "" })
	}
}

var jobs = byName(state.Jobs, func(j *state.Job) (string, string) { return j.ID, j.Namespace })

func scalingPolicies(s *store.Snapshot, in, _ string) iter.Seq[object] {
	return func(yield func(object) bool) {
		for o := range jobs(s, in, "") {
			for _, id := range o.row.(*state.Job).PolicyIDs {
				if !yield(object{id: id, namespace: o.namespace}) {
					return
				}
			}
		}
	}
}

func csiPlugins(s *store.Snapshot, _, prefix string) iter.Seq[object] {
	return func(yield func(object) bool) {
		for _, id := range csi.PluginIDs(s, prefix) {
			if !yield(object{id: id}) {
				return
			}
		}
	}
}

var kinds = []kind{
	{contexts.Jobs, acl.ListJobs, false, jobs},
	{contexts.Evals, acl.ReadJob, true, byID(state.Evals, func(e *api.Evaluation) (string, string) { return e.ID, e.Namespace })},
	{contexts.Allocs, acl.ReadJob, true, byID(state.Allocs, func(a *state.Alloc) (string, string) { return a.ID, a.Job.Namespace })},
	{contexts.Deployments, acl.ReadJob, true, byID(state.Deployments, func(d *state.Deployment) (string, string) { return d.ID, d.Namespace })},
	{contexts.ScalingPolicies, acl.ListScalingPolicies, true, scalingPolicies},
	{contexts.Variables, acl.VariableList, false, byName(variable.Table, func(v *variable.Variable) (string, string) { return v.Path, v.Namespace })},
	{contexts.Volumes, acl.CSIListVolume, false, byName(state.CSIVolumes, func(v *state.CSIVolume) (string, string) { return v.ID, v.Namespace })},
	{contexts.Plugins, acl.PluginList, false, csiPlugins},
	{contexts.HostVolumes, acl.HostVolumeRead, true, byID(state.HostVolumes, func(v *state.HostVolume) (string, string) { return v.ID, v.Namespace })},
	{contexts.Nodes, acl.NomadNodeRead, true, byID(state.Nodes, func(n *state.Node) (string, string) { return n.ID, "" })},
	{contexts.NodePools, acl.NodePoolRead, false, fromList(state.ListNodePools, func(p *api.NodePool) string { return p.Name })},
	{contexts.Namespaces, acl.SeeNamespace, false, fromList(state.ListNamespaces, func(n *api.Namespace) string { return n.Name })},
}

// need is what a caller must hold to find o.
func (k kind) need(o object) acl.Need {
	switch k.context {
	case contexts.Variables:
		return k.permission.At(o.namespace, o.id)
	case contexts.Nodes, contexts.Plugins:
		return k.permission.Need()
	case contexts.NodePools, contexts.Namespaces:
		return k.permission.On(o.id)
	}
	return k.permission.On(o.namespace)
}

// needOver is need for all of the objects that a search in a namespace covers, or for some.
func (k kind) needOver(scope acl.Scope, in string) acl.Need {
	need := k.need(object{id: "*", namespace: in})
	if k.context == contexts.Variables {
		need.Path = ""
		need.Scope = scope
	} else if need.Name == "*" {
		need.Name = ""
		need.Scope = scope
	}
	return need
}
