package diagnose

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/shell"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
)

// The causes in a job's services.
const (
	checkFailing  why.Cause = "check"
	notRegistered why.Cause = "registration"
)

// maxAsked is how many allocations are asked about one by one, since only its node has the results of Nomad's own checks.
const maxAsked = 64

// groupServices is what one version of a group registers.
type groupServices struct {
	inConsul    []string // names; "" for one that only a node can work out
	nomadChecks bool
}

func servicesOf(spec *api.Job, group *api.TaskGroup) (g groupServices) {
	for s := range jobspec.Services(group) {
		if s.Provider == "nomad" {
			g.nomadChecks = g.nomadChecks || len(s.Checks) > 0
			continue
		}
		name, whole := jobspec.KnownName(spec, group, s).FixedPrefix()
		switch {
		case !whole:
			g.inConsul = append(g.inConsul, "")
		case jobspec.Sidecar(s) != nil:
			g.inConsul = append(g.inConsul, name, name+"-sidecar-proxy")
		default:
			g.inConsul = append(g.inConsul, name)
		}
	}
	return g
}

// explainServices looks at the registrations and checks of the active allocations that run.
func (q jobInquiry) explainServices(active []*state.Alloc) {
	type groupKey struct {
		specIndex uint64
		name      string
	}
	groups := map[groupKey]groupServices{}
	names := map[string]bool{}
	inConsul := map[string]*state.Alloc{}
	var withNomadChecks []*state.Alloc
	for _, a := range active {
		if a.Status != api.AllocClientStatusRunning {
			continue
		}
		key := groupKey{a.SpecIndex, a.Group}
		g, known := groups[key]
		if !known {
			spec := a.Spec(q.state)
			g = servicesOf(spec, spec.LookupTaskGroup(a.Group))
			groups[key] = g
			for _, name := range g.inConsul {
				names[name] = true
			}
		}
		if g.inConsul != nil {
			inConsul[a.ID] = a
		}
		if g.nomadChecks {
			withNomadChecks = append(withNomadChecks, a)
		}
	}
	q.Saw(partChecks)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		q.explainConsulChecks(name, inConsul)
	}
	q.explainRegistrations(active, inConsul)
	q.explainNomadChecks(withNomadChecks)
}

// explainConsulChecks finds the failing checks of a service's instances and of their nodes. A service whose name only a node can work out is "".
func (q jobInquiry) explainConsulChecks(service string, allocs map[string]*state.Alloc) {
	var failing []*consul.HealthCheck
	if service == "" {
		_ = q.Get(partChecks, wire.Consul, "/v1/health/state/any?filter="+url.QueryEscape(`Status != "passing"`), &failing) // the report has any failure
	} else {
		var instances []consul.ServiceEntry
		filter := url.QueryEscape(`Checks.Status == "critical" or Checks.Status == "warning"`)
		_ = q.Get(partChecks, wire.Consul, "/v1/health/service/"+url.PathEscape(service)+"?filter="+filter, &instances) // the report has any failure
		for _, i := range instances {
			failing = append(failing, i.Checks...)
		}
	}
	var nodes map[string]bool
	for _, check := range failing {
		id, _ := jobspec.AllocOfService(check.ServiceID)
		if check.ServiceID == "" && check.Status != consul.HealthPassing && nodes == nil {
			nodes = q.catalogNames(allocs)
		}
		switch {
		case check.Status == consul.HealthPassing:
		case allocs[id] != nil:
			q.findFailingCheck(allocs[id], check.ServiceName, check.Name, check.Status, cmp.Or(check.Output, check.Notes))
		case check.ServiceID == "" && nodes[check.Node]:
			q.Find(why.Finding{
				Cause: checkFailing, Problem: fmt.Sprintf("The check %q of the node %q fails, which counts for the job's services there.", check.Name, check.Node),
				Evidence: []string{fmt.Sprintf("it is %s: %.500s", check.Status, cmp.Or(check.Output, check.Notes))}, Fix: "muster why node " + shell.Quote(check.Node),
			})
		}
	}
}

func (q jobInquiry) catalogNames(allocs map[string]*state.Alloc) map[string]bool {
	names := map[string]bool{}
	for _, a := range allocs {
		names[q.catalogName(a)] = true
	}
	return names
}

func (q jobInquiry) findFailingCheck(a *state.Alloc, service, check, status, output string) {
	q.Find(why.Finding{
		Cause: checkFailing, Problem: fmt.Sprintf("The check %q of the service %q fails.", check, service),
		Evidence: []string{fmt.Sprintf("%.8s on %s is %s: %.500s", a.ID, a.NodeName, status, cmp.Or(strings.TrimSpace(output), "it has no result yet"))},
		Fix:      "Make the task answer where the check calls, or correct the check's port, path or address_mode. For the task's side: " + command("alloc logs -stderr", a.Job.Namespace, a.ID),
	})
}

// explainRegistrations follows up the events about Consul. No event tells of such a problem's end, so the catalog decides.
func (q jobInquiry) explainRegistrations(active []*state.Alloc, inConsul map[string]*state.Alloc) {
	asked := 0
	for _, a := range active {
		if inConsul[a.ID] == nil {
			continue
		}
		problem := lastConsulEvent(a)
		if problem == nil {
			continue
		}
		if asked == maxAsked {
			q.Skip(why.Gap{Part: partChecks, Reason: fmt.Sprintf("more than %d allocations have had trouble with Consul, and only that many were looked up", maxAsked)})
			return
		}
		asked++
		var listed consul.CatalogNodeServiceList
		query := "?filter=" + url.QueryEscape(fmt.Sprintf("ID contains %q", a.ID))
		unseen := q.Get(partChecks, wire.Consul, "/v1/catalog/node-services/"+url.PathEscape(q.catalogName(a))+query, &listed) != nil || !slices.Contains(q.Checked, partChecks)
		evidence := fmt.Sprintf("%.8s on %s: %s", a.ID, a.NodeName, problem.DisplayMessage)
		if len(listed.Services) >= countOf(a.Spec(q.state).LookupTaskGroup(a.Group)) {
			continue
		}
		if unseen {
			q.Note("This may have passed: %s", evidence)
			continue
		}
		q.Find(why.Finding{
			Cause: notRegistered, Problem: fmt.Sprintf("A service of the group %q is not registered in Consul.", a.Group), Evidence: []string{evidence},
			Fix: cmp.Or(adviceIn(problem.DisplayMessage), "Make the node's Consul agent reachable, as the event says."),
		})
	}
}

// catalogName returns the name under which Consul knows an allocation's node.
func (q jobInquiry) catalogName(a *state.Alloc) string {
	if n := state.Nodes.Get(q.state, a.NodeID); n != nil && n.Attributes[consulNameAttribute] != "" {
		return n.Attributes[consulNameAttribute]
	}
	return a.NodeName
}

func countOf(group *api.TaskGroup) (inConsul int) {
	for s := range jobspec.Services(group) {
		if s.Provider != "nomad" {
			inConsul++
		}
	}
	return inConsul
}

func lastConsulEvent(a *state.Alloc) (last *api.TaskEvent) {
	for _, t := range a.Tasks.Unpack() {
		for _, e := range t.Events {
			if e.Type == consulEvent && (last == nil || e.Time > last.Time) {
				last = e
			}
		}
	}
	return last
}

func (q jobInquiry) explainNomadChecks(allocs []*state.Alloc) {
	if len(allocs) > maxAsked {
		q.Skip(why.Gap{Part: partChecks, Reason: fmt.Sprintf("the nodes of only %d of %d allocations were asked for their checks, the unhealthy first", maxAsked, len(allocs))})
		healthy := slices.DeleteFunc(slices.Clone(allocs), func(a *state.Alloc) bool { return !a.Healthy() })
		allocs = append(slices.DeleteFunc(allocs, (*state.Alloc).Healthy), healthy...)[:maxAsked]
	}
	for _, a := range allocs {
		var results api.AllocCheckStatuses
		err := q.Get(partChecks, wire.Nomad, "/v1/client/allocation/"+a.ID+"/checks?namespace="+url.QueryEscape(a.Job.Namespace), &results)
		if errors.Is(err, why.ErrNotFound) {
			q.Skip(why.Gap{Part: partChecks, Reason: fmt.Sprintf("the node %q does not have the allocation %.8s", a.NodeName, a.ID)})
		}
		for _, id := range slices.Sorted(maps.Keys(results)) {
			if result := results[id]; result.Status != "success" {
				q.findFailingCheck(a, result.Service, result.Check, result.Status, result.Output)
			}
		}
	}
}
