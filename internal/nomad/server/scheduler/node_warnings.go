package scheduler

import (
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// maxNodeWarnings bounds the warnings about nodes' settings in one plan.
const maxNodeWarnings = 50

// nodeWarnings names what a job asks that none of its nodes is configured to allow. It names no node,
// and so tells no more than a plan with a constraint on the same attribute would.
func (view *clusterView) nodeWarnings(spec *api.Job) (warnings []string) {
	for _, group := range spec.TaskGroups {
		if len(warnings) >= maxNodeWarnings {
			return warnings[:maxNodeWarnings]
		}
		r := newRequirements(spec, group)
		r.snapshot = view.state
		if jobspec.UsesVault(group) && allThose(view.nodes, r.chooses, r.lacksVault) {
			warnings = append(warnings, fmt.Sprintf("group %q has a vault block, and no node that suits it has Vault. %s", *group.Name, fixes[CauseNoVault]))
		}
		warnings = append(warnings, view.containerWarnings(r)...)
	}
	return warnings[:min(len(warnings), maxNodeWarnings)]
}

func (view *clusterView) containerWarnings(r *requirements) (warnings []string) {
	for _, task := range r.group.Tasks {
		for _, need := range slices.Compact(jobspec.ContainerNeeds(task)) {
			refuses := func(n *state.Node) bool { return need.RefusedBy(task.Driver, n.Attributes) }
			if len(warnings) == maxNodeWarnings || !allThose(view.nodes, r.feasible, refuses) {
				continue
			}
			change := fmt.Sprintf("set %s = true", need.Setting)
			if need.Item != "" {
				change = fmt.Sprintf("add %q to %s", need.Item, need.Setting)
			}
			warnings = append(warnings, fmt.Sprintf("group %q, task %q: no node that could take it allows %s. Remove it from the task, or %s in a client's plugin %q",
				*r.group.Name, task.Name, need.What, change, task.Driver))
		}
	}
	return warnings
}

// chooses reports whether the job's pool, datacenters and constraints allow a node.
func (r *requirements) chooses(n *state.Node) bool {
	return r.inScope(n) && !slices.ContainsFunc(r.conditions, func(c *condition) bool { return !c.holds(n) })
}

// allThose reports whether some node is suitable, and all that are fail.
func allThose(nodes []*state.Node, suitable, fails func(*state.Node) bool) bool {
	return !slices.ContainsFunc(nodes, func(n *state.Node) bool { return !fails(n) && suitable(n) }) && slices.ContainsFunc(nodes, suitable)
}
