package provider

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"
)

// This file says why a rollout has not succeeded. Each text is whole lines.

const maxTasksShown = 5

func (r rollout) explain(s site, p progress) string {
	d := p.deployment
	if d == nil {
		return "the scheduler has not evaluated it\n"
	}
	text := fmt.Sprintf("deployment %s of version %d: %s\n", d.ID, d.JobVersion, d.StatusDescription)
	for _, name := range slices.Sorted(maps.Keys(d.TaskGroups)) {
		group := d.TaskGroups[name]
		text += fmt.Sprintf("group %q: %d of %d healthy, %d placed, %d unhealthy\n", name, group.HealthyAllocs, group.DesiredTotal, group.PlacedAllocs, group.UnhealthyAllocs)
	}
	allocs, _ := r.allocations(s, d) // The report does without them.
	return text + unplaced(p.evals) + unhealthyTasks(allocs)
}

// unplaced says why the newest evaluation that has been tried could not place all of a group.
func unplaced(evals []*nomad.Evaluation) (text string) {
	tried := slices.DeleteFunc(slices.Clone(evals), func(e *nomad.Evaluation) bool {
		return e.Status != nomad.EvalStatusComplete && e.Status != nomad.EvalStatusBlocked
	})
	if len(tried) == 0 {
		return ""
	}
	failures := slices.MaxFunc(tried, func(a, b *nomad.Evaluation) int { return cmp.Compare(a.ModifyIndex, b.ModifyIndex) }).FailedTGAllocs
	for _, group := range slices.Sorted(maps.Keys(failures)) {
		metric := failures[group]
		causes := []string{fmt.Sprintf("%d nodes were evaluated", metric.NodesEvaluated)}
		for _, constraint := range slices.Sorted(maps.Keys(metric.ConstraintFiltered)) {
			causes = append(causes, fmt.Sprintf("%q excludes %d", constraint, metric.ConstraintFiltered[constraint]))
		}
		for _, dimension := range slices.Sorted(maps.Keys(metric.DimensionExhausted)) {
			causes = append(causes, fmt.Sprintf("%q is exhausted on %d", dimension, metric.DimensionExhausted[dimension]))
		}
		text += fmt.Sprintf("group %q cannot be placed: %s\n", group, strings.Join(causes, "; "))
	}
	return text
}

// unhealthyTasks gives the most telling event of each task in the allocations that are not healthy.
func unhealthyTasks(allocs []*nomad.AllocationListStub) string {
	var lines []string
	for _, a := range allocs {
		if status := a.DeploymentStatus; status != nil && status.Healthy != nil && *status.Healthy {
			continue
		}
		for _, task := range slices.Sorted(maps.Keys(a.TaskStates)) {
			if event := lastFault(a.TaskStates[task].Events); event != nil {
				lines = append(lines, fmt.Sprintf("allocation %.8s, task %q: %s: %.300q\n", a.ID, task, event.Type, event.DisplayMessage))
			}
		}
	}
	return strings.Join(lines[:min(len(lines), maxTasksShown)], "")
}

// lastFault returns the last event that says why a task ended or did not start, or else the last of all.
func lastFault(events []*nomad.TaskEvent) *nomad.TaskEvent {
	faults := []string{nomad.TaskTerminated, nomad.TaskDriverFailure, nomad.TaskSetupFailure, nomad.TaskFailedValidation, nomad.TaskArtifactDownloadFailed}
	for _, event := range slices.Backward(events) {
		if slices.Contains(faults, event.Type) {
			return event
		}
	}
	if len(events) == 0 {
		return nil
	}
	return events[len(events)-1]
}
