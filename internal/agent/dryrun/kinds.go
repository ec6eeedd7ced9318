package dryrun

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/consul/catalog"
	"muster/internal/consul/kv"
	"muster/internal/consul/query"
	"muster/internal/consul/session"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/entry"
	"muster/internal/nomad/server/keys"
	"muster/internal/nomad/server/state"
	"muster/internal/nomad/server/variable"
	"muster/internal/ops/autopilot"
	"muster/internal/ops/snapshot"
	"muster/internal/store"
)

// A kind is a table as operators know it.
type kind struct {
	words string
	row   reflect.Type // a pointer
	name  func(row any) string
	same  func(a, b any) bool
}

func kindOf[R any](words string, name func(*R) string) kind {
	return kindWith(words, name, sameContent[R])
}

// kindWith is kindOf for rows that also hold a status. same compares the rest.
func kindWith[R any](words string, name func(*R) string, same func(a, b *R) bool) kind {
	return kind{
		words: words, row: reflect.TypeFor[*R](),
		name: func(row any) string { return name(row.(*R)) },
		same: func(a, b any) bool { return same(a.(*R), b.(*R)) },
	}
}

// kinds is in the order of the report. The ID of a session or of a prepared query lets its holder use it, so no name holds one.
var kinds = []kind{
	kindOf("ACL tokens", func(t *identity.Token) string { return withID(cmp.Or(t.Name, t.Description), t.AccessorID) }),
	kindOf("ACL policies", func(p *identity.Policy) string { return p.Name }),
	kindOf("ACL roles", func(r *identity.Role) string { return r.Name }),
	kindOf("Auth methods", func(m *login.Method) string { return m.Name }),
	kindOf("Binding rules", func(b *login.BindingRule) string { return withID(b.AuthMethod, b.ID) }),
	kindOf("Keys", func(e *kv.Entry) string { return e.Key }),
	kindOf("Sessions", func(s *session.Session) string { return cmp.Or(s.Name, "one") + " on " + s.Node }),
	kindOf("Prepared queries", func(q *query.Query) string { return cmp.Or(q.Name, "one without a name") }),
	kindOf("Catalog nodes", func(n *catalog.Node) string { return n.Node }),
	kindOf("Service instances", func(s *catalog.Service) string { return s.Service + " on " + s.Node }),
	kindWith("Health checks", func(c *catalog.Check) string { return cmp.Or(c.Name, c.CheckID) + " on " + c.Node }, sameCheck),
	kindOf("Config entries and intentions", func(e *entry.Entry) string { return string(e.Kind) + "/" + e.Name }),
	kindOf("Mesh CA roots", func(r *ca.Root) string { return r.ID }),
	kindOf("Namespaces", func(n *api.Namespace) string { return n.Name }),
	kindOf("Node pools", func(p *api.NodePool) string { return p.Name }),
	kindWith("Scheduler nodes", func(n *state.Node) string { return n.Name }, sameNode),
	kindWith("Jobs", jobName, func(a, b *state.Job) bool { return a.SpecIndex == b.SpecIndex && a.Stopped == b.Stopped }),
	kindWith("Allocations", allocName, func(a, b *state.Alloc) bool { return a.SpecIndex == b.SpecIndex && a.Active() == b.Active() }),
	kindOf("Deployments", func(d *state.Deployment) string { return d.ID }),
	kindOf("Variables", func(v *variable.Variable) string { return inNamespace(v.Namespace, v.Path) }),
	kindOf("Root keys", func(k *keys.Key) string { return k.KeyID }),
	kindOf("Host volumes", func(v *state.HostVolume) string { return inNamespace(v.Namespace, v.Name) }),
	kindOf("CSI volumes", func(v *state.CSIVolume) string { return inNamespace(v.Namespace, v.ID) }),
	kindOf("Scheduler settings", func(*api.SchedulerConfiguration) string { return "scheduler" }),
	kindOf("Autopilot settings", func(*autopilot.Settings) string { return "autopilot" }),
}

// internalKind stands for every other table.
const internalKind = "Internal records"

// measurements are the tables that change without anybody's doing, and are left out.
var measurements = []string{"coordinates", "acl-usage", "acl-usage-meter", "node-usage"}

func withID(name, id string) string { return fmt.Sprintf("%s (%.8s)", cmp.Or(name, "no name"), id) }

func inNamespace(namespace, name string) string {
	if namespace == api.DefaultNamespace {
		return name
	}
	return name + " in " + namespace
}

func jobName(j *state.Job) string     { return inNamespace(j.Namespace, j.ID) }
func allocName(a *state.Alloc) string { return withID(inNamespace(a.Job.Namespace, a.Name()), a.ID) }

func sameCheck(a, b *catalog.Check) bool {
	withOutput := *b
	withOutput.Output = a.Output
	return sameContent(a, &withOutput)
}

func sameNode(a, b *state.Node) bool {
	return a.Status == b.Status && a.SchedulingEligibility == b.SchedulingEligibility && a.Drain == b.Drain && a.NodePool == b.NodePool
}

// A counter counts the rows that differ, by their kind's words.
type counter map[string]*snapshot.Change

func kindOfPair(p store.Pair) kind {
	row := reflect.TypeOf(cmp.Or(p.Current, p.Other))
	if i := slices.IndexFunc(kinds, func(k kind) bool { return k.row == row }); i >= 0 {
		return kinds[i]
	}
	return kind{words: internalKind, same: store.Equal}
}

func (c counter) visit(p store.Pair) {
	k := kindOfPair(p)
	if slices.Contains(measurements, p.Table) || p.Current != nil && p.Other != nil && k.same(p.Current, p.Other) {
		return
	}
	if c[k.words] == nil {
		c[k.words] = &snapshot.Change{Kind: k.words}
	}
	names := &c[k.words].Changed
	if p.Current == nil {
		names = &c[k.words].Added
	} else if p.Other == nil {
		names = &c[k.words].Removed
	}
	if k.name == nil {
		names.Count++
		return
	}
	names.Add(k.name(cmp.Or(p.Current, p.Other)))
}

func (c counter) result() (changes []snapshot.Change) {
	for _, k := range append(slices.Clip(kinds), kind{words: internalKind}) {
		if change := c[k.words]; change != nil {
			changes = append(changes, *change)
		}
	}
	return changes
}
