package diagnose

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"muster/internal/consul/catalog"
	"muster/internal/consul/check"
	"muster/internal/lib/shell"
	"muster/internal/ops/why"
)

// Health finds why some of a service's instances are not passing.
func (q *Inquiry) Health(name string, instances []catalog.Instance) {
	passing := 0
	for _, i := range instances {
		if i.Status() == catalog.Passing {
			passing++
		}
		if q.NodeFailed(i) {
			continue
		}
		for _, c := range i.Checks {
			if c.Status != catalog.Passing {
				q.Find(CheckFinding(i, c))
			}
		}
	}
	checked := func(i catalog.Instance) bool {
		return slices.ContainsFunc(i.Checks, func(c *catalog.Check) bool { return c.ServiceID != "" })
	}
	if len(instances) > 0 && !slices.ContainsFunc(instances, checked) {
		q.Note("%q has no check, so it counts as passing whether or not its program runs.", name)
	}
	if passing < len(instances) {
		q.Note("%q has %s, and %d passing.", name, why.Count(len(instances), "instance"), passing)
	}
}

// NodeFailed adds a finding if an instance's agent has failed. Its other checks are then out of date, and are no causes.
func (q *Inquiry) NodeFailed(i catalog.Instance) bool {
	at := slices.IndexFunc(i.Checks, func(c *catalog.Check) bool { return c.CheckID == catalog.SerfCheckID && c.Status == catalog.Critical })
	if at < 0 {
		return false
	}
	node := shell.Quote(i.Node.Node)
	q.Find(why.Finding{
		Cause: NodeFailed, Problem: fmt.Sprintf("The agent of the node %q has failed, or cannot be reached.", i.Node.Node),
		Evidence: []string{catalog.SerfCheckID + ": " + i.Checks[at].Output, fmt.Sprintf("it has the instance %q", i.Service.ID)},
		Fix:      fmt.Sprintf("Start the agent; `muster why node %s` has more. If the machine is gone for good, run `muster force-leave -prune %[1]s`.", node),
	})
	return true
}

// CheckFinding explains a check that is not passing. The same check on several instances gives one finding.
func CheckFinding(i catalog.Instance, c *catalog.Check) why.Finding {
	if c.Type == string(check.Maintenance) || c.CheckID == check.MaintenanceID(c.ServiceID) {
		return maintenanceFinding(i, c)
	}
	owner := fmt.Sprintf("%q", i.Service.Service)
	if c.ServiceID == "" {
		owner = fmt.Sprintf("the node %q", i.Node.Node)
	}
	name := cmp.Or(c.Name, c.CheckID)
	f := why.Finding{
		Cause: CheckCritical, Problem: fmt.Sprintf("The check %q of %s is %s.", name, owner, c.Status), Evidence: []string{CheckEvidence(i, c)},
		Fix: "Mend what the output names or, if the check tests the wrong thing, change it and register it again.",
	}
	switch {
	case c.Status == catalog.Warning:
		f.Cause = CheckWarning
		f.Fix += " Meanwhile ?passing, only_passing and the mesh leave the instance out."
	case c.Type == "ttl" && strings.HasPrefix(c.Output, "TTL expired"):
		f.Cause = TTLExpired
		f.Problem = fmt.Sprintf("The TTL of the check %q of %s has run out.", name, owner)
		f.Fix = ttlAdvice(c)
	case c.Type == "ttl" && c.Output == "":
		f.Fix = ttlAdvice(c)
	case c.Type == "alias":
		f.Fix = "It repeats the health of another service or node, which the output names: ask `muster why` about that."
	}
	if alloc := AllocOf(i); alloc != "" {
		f.Fix += fmt.Sprintf(" `muster why alloc %s` looks at its task.", alloc)
	}
	return f
}

func ttlAdvice(c *catalog.Check) string {
	return fmt.Sprintf("Have the program report on its agent before each TTL ends: PUT /v1/agent/check/pass/%s", url.PathEscape(c.CheckID))
}

// CheckEvidence gives a check's place, target and output.
func CheckEvidence(i catalog.Instance, c *catalog.Check) string {
	what := strings.TrimSpace(c.Type + " check")
	if target := targetOf(cmp.Or(c.Definition, catalog.NoDefinition)); target != "" {
		what += " of " + target
	}
	return fmt.Sprintf("%s, %s %q: %.500s", Describe(i), what, c.CheckID, cmp.Or(strings.TrimSpace(c.Output), "no output yet"))
}

// targetOf returns what a check probes, if the catalog has that. The output of an agent's own check names it.
func targetOf(d *catalog.Definition) string {
	if parsed, err := url.Parse(d.HTTP); err == nil && d.HTTP != "" {
		return parsed.Redacted()
	}
	return cmp.Or(d.TCP, d.UDP, d.GRPC)
}

func maintenanceFinding(i catalog.Instance, c *catalog.Check) why.Finding {
	f := why.Finding{
		Cause: Maintenance, Problem: fmt.Sprintf("The node %q is in maintenance.", i.Node.Node), Evidence: []string{"reason: " + c.Notes},
		Fix: fmt.Sprintf("On the node %q, run `muster maint -disable`.", i.Node.Node),
	}
	if c.ServiceID != "" {
		f.Problem = fmt.Sprintf("The %s is in maintenance.", Describe(i))
		f.Fix = fmt.Sprintf("On the node %q, run `muster maint -disable -service %s`.", i.Node.Node, shell.Quote(c.ServiceID))
	}
	return f
}
