package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
	"muster/internal/ops/why"
)

// The causes in a deployment.
const (
	deploymentFailed   why.Cause = "deployment-failed"
	deploymentReverted why.Cause = "deployment-reverted"
	deploymentPaused   why.Cause = "deployment-paused"
	awaitsPromotion    why.Cause = "awaits-promotion"
)

// explainDeployment returns the ID of the failed deployment that keeps the submitted version from running, or "".
func (q jobInquiry) explainDeployment(j *state.Job, spec *api.Job) (failed string) {
	q.Saw(partDeployment)
	current, previous := deploymentsOf(q.state, j)
	if previous != nil {
		failed = previous.ID
		q.Find(why.Finding{
			Cause: deploymentReverted, Problem: fmt.Sprintf("Version %d failed, and the job was reverted to an earlier one.", previous.JobVersion), Evidence: describe(previous),
			Fix: "Mend what its allocations failed on, and run the job again.",
		})
	}
	switch {
	case current == nil:
	case current.Status == api.DeploymentStatusFailed:
		failed = current.ID
		fix := "Mend what its allocations failed on, and run the job again."
		if stable := state.LastStable(q.state, j.JobRef); stable != nil && *stable.Spec.Version != *spec.Version {
			fix += fmt.Sprintf(" To go back: %s %d", q.command("job revert"), *stable.Spec.Version)
		}
		q.Find(why.Finding{Cause: deploymentFailed, Problem: fmt.Sprintf("The deployment of version %d has failed.", current.JobVersion), Evidence: describe(current), Fix: fix})
	case current.Status == api.DeploymentStatusPaused:
		q.Find(why.Finding{
			Cause: deploymentPaused, Problem: "The deployment is paused.", Evidence: describe(current), Fix: command("deployment resume", j.Namespace, current.ID),
		})
	case current.Active() && isReadyForPromotion(current):
		q.Find(why.Finding{
			Cause: awaitsPromotion, Problem: "The canaries are healthy, and wait to be promoted.", Evidence: describe(current), Fix: command("deployment promote", j.Namespace, current.ID),
		})
	case current.Active():
		q.Note("A deployment is under way: %s.", strings.Join(describe(current)[1:], "; "))
	}
	return failed
}

func isReadyForPromotion(d *state.Deployment) bool {
	waits := false
	for _, g := range d.TaskGroups {
		if g.AwaitsPromotion() && g.HealthyCanaries < g.DesiredCanaries {
			return false
		}
		waits = waits || g.AwaitsPromotion()
	}
	return waits
}

func describe(d *state.Deployment) []string {
	lines := []string{fmt.Sprintf("deployment %.8s: %s", d.ID, d.StatusDescription)}
	for _, name := range slices.Sorted(maps.Keys(d.TaskGroups)) {
		g := d.TaskGroups[name]
		lines = append(lines, fmt.Sprintf("group %q has %d of %d healthy, %d placed and %d unhealthy", name, g.HealthyAllocs, g.DesiredTotal, g.PlacedAllocs, g.UnhealthyAllocs))
	}
	return lines
}
