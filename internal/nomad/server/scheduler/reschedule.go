package scheduler

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

const (
	// keptReschedules is how many reschedules an allocation remembers, unless its policy counts more.
	keptReschedules = 5
	// followupWindow is how much later than it is due an allocation may be rescheduled, to share an evaluation with others.
	followupWindow = time.Second
)

// reschedule replaces a failed allocation with one of that version: now, later or never, by its policy.
func (p *planner) reschedule(failed *state.Alloc, spec *api.Job) {
	next := p.newAlloc(spec, failed.Group, failed.Index, failed)
	next.Canary = failed.Canary
	if !p.sameTasks(next, failed) { // other tasks start with a clean record
		p.updates(failed.Group).RescheduleNow++
		p.place(next, failed, reasonUpdating)
		return
	}
	policy := spec.LookupTaskGroup(failed.Group).ReschedulePolicy
	delay, allowed := rescheduleDelay(failed, policy)
	due := time.Unix(0, failed.EndTime).Add(delay)
	failedRollout := p.deployment != nil && p.deployment.Status == api.DeploymentStatusFailed && failed.DeploymentID == p.deployment.ID &&
		failed.Health != nil && !failed.Health.Healthy
	// A new version's deployment counts on every index being filled, so it does not wait.
	forced := failed.ForceReschedule || failed.SpecIndex != next.SpecIndex
	switch {
	case forced || allowed && !failedRollout && !due.After(p.now):
		keep := max(keptReschedules, *policy.Attempts)
		earlier := failed.Reschedules[max(len(failed.Reschedules)+1-keep, 0):]
		next.Reschedules = append(slices.Clone(earlier), state.Reschedule{
			RescheduleEvent: api.RescheduleEvent{RescheduleTime: p.now.UnixNano(), PrevAllocID: failed.ID, PrevNodeID: failed.NodeID}, Delay: delay,
		})
		p.updates(failed.Group).RescheduleNow++
		p.place(next, failed, reasonRescheduled)
	case allowed && !failedRollout:
		p.updates(failed.Group).RescheduleLater++
		if e := state.Evals.Get(p.state, failed.FollowupEvalID); !state.IsOpenEval(e) || !e.WaitUntil.After(p.now) {
			p.followUp(failed, due)
		}
	}
}

// followUp has the job looked at again when an allocation's delay is over.
func (p *planner) followUp(a *state.Alloc, due time.Time) {
	i := slices.IndexFunc(p.NewEvals, func(e api.Evaluation) bool { return !e.WaitUntil.Before(due) && e.WaitUntil.Sub(due) <= followupWindow })
	if i < 0 {
		i = len(p.NewEvals)
		p.NewEvals = append(p.NewEvals, api.Evaluation{
			ID: p.newID(), TriggeredBy: state.TriggerAllocFailure, StatusDescription: "created for delayed rescheduling", PreviousEval: p.Eval.ID, WaitUntil: due,
		})
	}
	p.Followups = append(p.Followups, followup{a.ID, p.NewEvals[i].ID})
}

// rescheduleDelay returns how long after its failure an allocation is rescheduled, and whether it has an attempt left.
func rescheduleDelay(a *state.Alloc, policy *api.ReschedulePolicy) (delay time.Duration, allowed bool) {
	attempts := 0
	for _, r := range a.Reschedules {
		if time.Duration(a.EndTime-r.RescheduleTime) < *policy.Interval {
			attempts++
		}
	}
	allowed = *policy.Unlimited || attempts < *policy.Attempts
	delay = *policy.Delay
	n := len(a.Reschedules)
	if n == 0 {
		return delay, allowed
	}
	last := a.Reschedules[n-1]
	switch function := *policy.DelayFunction; {
	case function == "exponential":
		delay = 2 * last.Delay
	case function == "fibonacci" && n > 1 && a.Reschedules[n-2].Delay <= last.Delay:
		delay = last.Delay + a.Reschedules[n-2].Delay
	}
	if limit := *policy.MaxDelay; limit > 0 && delay > limit {
		delay = limit
		// An allocation that ran for longer than the longest delay starts again from the first.
		if time.Duration(a.EndTime-last.RescheduleTime) > limit {
			delay = *policy.Delay
		}
	}
	return max(delay, *policy.Delay), allowed
}
