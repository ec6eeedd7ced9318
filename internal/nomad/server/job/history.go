package job

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

const (
	maxTagName        = 128
	maxTagDescription = 1000
)

func listVersions(r *route.Request) (any, error) {
	ref := RefInPath(r)
	j := state.GetJob(r.State, ref)
	if j == nil {
		return nil, wire.NotFound("job versions not found")
	}
	diffs, badDiffs := r.Bool("diffs")
	number, badNumber := r.Uint("diff_version")
	if err := cmp.Or(badDiffs, badNumber); err != nil {
		return nil, err
	}
	var base *state.JobVersion // what each version is compared with, in place of the one before it
	if name := r.Query.Get("diff_tag"); name != "" || r.Query.Has("diff_version") {
		if name != "" {
			base = state.VersionByTag(r.State, ref, name)
		} else {
			base = state.VersionByNumber(r.State, ref, number)
		}
		if base == nil {
			return nil, wire.NotFound("the version to compare with was not found")
		}
	}
	var reply api.JobVersionsResponse
	history := state.JobHistory(r.State, ref)
	for i, v := range history {
		reply.Versions = append(reply.Versions, v.Spec)
		if diffs && base != nil {
			reply.Diffs = append(reply.Diffs, jobspec.Diff(base.Spec, v.Spec, true))
		} else if diffs && i+1 < len(history) {
			reply.Diffs = append(reply.Diffs, jobspec.Diff(history[i+1].Spec, v.Spec, true))
		}
	}
	reply.Versions[0] = j.View(r.State)
	return reply, nil
}

func readSubmission(r *route.Request) (any, error) {
	number, err := r.Uint("version")
	if err != nil || !r.Query.Has("version") {
		return nil, cmp.Or(err, wire.BadRequest("?version is required"))
	}
	if v := state.VersionByNumber(r.State, RefInPath(r), number); v != nil && v.Submission != nil {
		return v.Submission, nil
	}
	return nil, wire.NotFound("job source not found")
}

var revertPermissions = authz.SubmitJobOr("revert-job")

func (svc *Service) revert(r *route.Request) (any, error) {
	if err := r.Require(anyOf(r, r.Namespace(), revertPermissions)); err != nil {
		return nil, err
	}
	on := acl.Permission.OnStored
	if r.Allows(acl.ReadJob.On(r.Namespace())) {
		on = acl.Permission.On
	}
	var body api.JobRevertRequest
	if err := decodeForJob(r, &body); err != nil {
		return nil, err
	}
	ref := RefInPath(r)
	var warnings []string
	result, err := svc.revise(r, ref, func(current *state.JobVersion) (state.JobRevision, error) {
		c := state.JobRevision{Next: state.VersionByNumber(r.State, ref, body.JobVersion), Eval: api.Evaluation{TriggeredBy: state.TriggerJobRegister}}
		switch prior := body.EnforcePriorVersion; {
		case current == nil:
			return c, state.ErrJobNotFound
		case c.Next == nil:
			return c, wire.NotFound("job %q at version %d not found", ref.ID, body.JobVersion)
		case c.Next == current:
			return c, wire.BadRequest("can't revert to current version")
		case prior != nil && *prior != *current.Spec.Version:
			return c, wire.ChangedSince("Current job has version %d; enforcing version %d", *current.Spec.Version, *prior)
		}
		if err := r.Require(mountNeeds(r, c.Next.Spec, on)...); err != nil {
			return c, err
		}
		if err := checkCapabilities(r.State, c.Next.Spec); err != nil {
			return c, err
		}
		submitter, err := svc.Authorize(r, c.Next.Spec, on)
		if err != nil {
			return c, err
		}
		c.Submitter = submitter
		if warnings, err = svc.SubmitterWarnings(r, c.Next.Spec, submitter); err != nil {
			return c, err
		}
		return c, svc.writeGateways(r, c.Next.Spec)
	})
	if err != nil {
		return nil, err
	}
	result.Warnings = Warnings(warnings)
	return result, nil
}

func tagVersion(r *route.Request) (any, error) {
	var body struct {
		Version     *uint64
		Latest      bool
		Description string
	}
	if err := r.DecodeOptional(&body); err != nil {
		return nil, err
	}
	if err := checkBodyTarget(r); err != nil {
		return nil, err
	}
	c := state.TagRequest{JobRef: RefInPath(r), Name: r.PathValue("tag"), Description: body.Description, Version: body.Version}
	if body.Latest && *cmp.Or(c.Version, new(uint64)) == 0 {
		c.Version = nil
	}
	if len(c.Name) > maxTagName || len(c.Description) > maxTagDescription {
		return nil, wire.BadRequest("a tag's name may have %d bytes, and its description %d", maxTagName, maxTagDescription)
	}
	return state.TagVersion.Run(r.Context(), r, c)
}

func untagVersion(r *route.Request) (any, error) {
	if err := checkBodyTarget(r); err != nil {
		return nil, err
	}
	_, err := state.TagVersion.Run(r.Context(), r, state.TagRequest{JobRef: RefInPath(r), Name: r.PathValue("tag"), Remove: true})
	return nil, err
}
