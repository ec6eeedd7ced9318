package job

import (
	"net/http"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

func (svc *Service) markStable(r *route.Request) (any, error) {
	var body api.JobStabilityRequest
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	if err := checkBodyTarget(r); err != nil {
		return nil, err
	}
	c := state.StabilityRequest{JobRef: RefInPath(r), Version: body.JobVersion, Stable: body.Stable}
	v := state.VersionByNumber(r.State, c.JobRef, c.Version)
	if v == nil { // a version that is added meanwhile must not be marked without the check
		return nil, wire.NotFound("job %q at version %d not found", c.ID, c.Version)
	}
	if target := newRevertTarget(r.State, c, v); target != nil {
		if err := svc.CheckRevertTarget(r, target.Spec); err != nil {
			return nil, err
		}
	}
	return state.SetStability.Run(r.Context(), r, c)
}

// newRevertTarget returns the version that the change to v moves up in the order of automatic reverts, or nil.
// Newer stable versions do not matter, since somebody else may unmark those later.
func newRevertTarget(s *store.Snapshot, c state.StabilityRequest, v *state.JobVersion) *state.JobVersion {
	switch {
	case !c.Stable:
		return state.FindVersion(s, c.JobRef, func(spec *api.Job) bool { return *spec.Stable && *spec.Version < c.Version })
	case *v.Spec.Stable:
		return nil
	}
	return v
}

// CheckRevertTarget refuses a change by hand that would let an automatic revert bring back a stored version,
// if that would run with Consul rights that the caller lacks.
func (svc *Service) CheckRevertTarget(r *route.Request, spec *api.Job) error {
	if !svc.limitsRights(r) || !mayUseConsul(spec) {
		return nil
	}
	allowsMore, err := svc.Identity.SubmitterAllowsMore(r, state.SubmitterAt(r.State, state.JobRefOf(spec), *spec.JobModifyIndex))
	if err != nil || !allowsMore {
		return err
	}
	return wire.Errorf(http.StatusForbidden, "Permission denied: this would let an automatic revert bring back version %d of the job\n"+
		"because: that version would run with Consul rights that this token lacks\n"+
		"to allow: use a token that has all the Consul rights of the version's submitter, or a management token; "+
		"or run the version with this token's rights, by `job revert` or `job run`", *spec.Version)
}

// mayUseConsul reports whether anything in a job gets a Consul token, or an identity to log in for one.
func mayUseConsul(spec *api.Job) bool {
	for _, group := range spec.TaskGroups {
		for service := range jobspec.Services(group) {
			if service.Provider == api.ServiceProviderConsul {
				return true
			}
		}
		if slices.ContainsFunc(group.Tasks, jobspec.HasOwnAudience) {
			return true
		}
	}
	return len(readingTasks(spec)) > 0
}
