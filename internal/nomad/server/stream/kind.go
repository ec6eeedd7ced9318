package stream

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/auth/identity"
	"muster/internal/nomad/server/state"
	"muster/internal/nomad/server/variable"
	"muster/internal/store"
)

// Nomad names an event for the write that caused it, so several topics share these kinds.
const (
	jobRegistered     = "JobRegistered"
	jobDeregistered   = "JobDeregistered"
	planResult        = "PlanResult"
	evaluationUpdated = "EvaluationUpdated"
	noEvent           = ""
)

func kindOf[R any](c store.Change, kind func(before, after *R) string) string {
	before, _ := c.Before.(*R)
	after, _ := c.After.(*R)
	return kind(before, after)
}

func jobKind(before, after *state.Job) string {
	switch {
	case after == nil:
		return jobDeregistered
	case before == nil || before.SpecIndex != after.SpecIndex || before.Stopped != after.Stopped:
		if after.Stopped {
			return jobDeregistered
		}
		return jobRegistered
	case before.Status == after.Status: // only its counts moved
		return noEvent
	case after.Status == state.JobRunning:
		return planResult
	}
	return evaluationUpdated
}

func evalKind(before, after *api.Evaluation) string {
	switch {
	case after == nil:
		return noEvent
	case before == nil && after.TriggeredBy == state.TriggerJobRegister:
		return jobRegistered
	case before == nil && after.TriggeredBy == state.TriggerJobDeregister:
		return jobDeregistered
	}
	return evaluationUpdated
}

func allocKind(before, after *state.Alloc) string {
	switch {
	case before == nil:
		return planResult
	case after.Migrate && !before.Migrate, after.ForceReschedule && !before.ForceReschedule:
		return "AllocationUpdateDesiredStatus"
	case before.WantIndex != after.WantIndex:
		return planResult
	}
	return "AllocationUpdated"
}

func deploymentKind(before, after *state.Deployment) string {
	switch {
	case after == nil:
		return noEvent
	case before == nil:
		return planResult
	case before.Status != after.Status:
		return "DeploymentStatusUpdate"
	}
	kind := planResult
	for name, now := range after.TaskGroups {
		if was := before.TaskGroups[name]; now.Promoted && !was.Promoted {
			return "DeploymentPromotion"
		} else if now.HealthyAllocs != was.HealthyAllocs || now.UnhealthyAllocs != was.UnhealthyAllocs {
			kind = "DeploymentAllocHealth"
		}
	}
	return kind
}

func nodeKind(before, after *state.Node) string {
	switch {
	case after == nil:
		return "NodeDeregistration"
	case before == nil:
	case before.Status != after.Status:
		return "NodeStreamEvent"
	case before.DrainStrategy != after.DrainStrategy || before.SchedulingEligibility != after.SchedulingEligibility:
		return "NodeDrain" // Nomad 1.11 sends it for eligibility too
	}
	return "NodeRegistration"
}

// variableKind is the same for a deletion, as in Nomad.
func variableKind(before, after *variable.Variable) string {
	if before != nil && after != nil && before.ModifyIndex == after.ModifyIndex { // a new root key is no change to readers
		return noEvent
	}
	return "VariableUpdated"
}

// aclKind is for a token, a policy, a role, an auth method or a binding rule. Those of the Consul API have no events.
func aclKind(topic api.Topic, madeThrough identity.API, deleted bool) string {
	switch {
	case madeThrough != identity.Nomad:
		return noEvent
	case deleted:
		return string(topic) + "Deleted"
	}
	return string(topic) + "Upserted"
}
