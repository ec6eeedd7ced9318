package job

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/jobspec"
	"muster/internal/store"
)

const (
	maxTagName        = 128
	maxTagDescription = 1000
)

func listVersions(r *route.Request) (any, error) {
	ref := Named(r)
	j := Get(r.State, ref)
	if j == nil {
		return nil, wire.NotFound("job versions not found")
	}
	diffs, badDiffs := r.Bool("diffs")
	number, badNumber := r.Uint("diff_version")
	if err := cmp.Or(badDiffs, badNumber); err != nil {
		return nil, err
	}
	var base *Version // what each is compared with, in place of the one before it
	if name := r.Query.Get("diff_tag"); name != "" || r.Query.Has("diff_version") {
		if base = numbered(r.State, ref, number); name != "" {
			base = tagged(r.State, ref, name)
		}
		if base == nil {
			return nil, wire.NotFound("the version to compare with was not found")
		}
	}
	var reply api.JobVersionsResponse
	history := History(r.State, ref)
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
	if v := numbered(r.State, Named(r), number); v != nil && v.Submission != nil {
		return v.Submission, nil
	}
	return nil, wire.NotFound("job source not found")
}

var reverting = authz.SubmitJobOr("revert-job")

func (svc *Service) revert(r *route.Request) (any, error) {
	if err := r.Require(anyOf(r, r.Namespace(), reverting)); err != nil {
		return nil, err
	}
	on := acl.Permission.OnStored
	if r.Allows(acl.ReadJob.On(r.Namespace())) {
		on = acl.Permission.On
	}
	var body api.JobRevertRequest
	if err := cmp.Or(r.Decode(&body), checkAddressed(r), checkOpen(r)); err != nil {
		return nil, err
	}
	ref := Named(r)
	var warnings []string
	result, err := svc.change(r, ref, func(current *Version) (revision, error) {
		c := revision{Next: numbered(r.State, ref, body.JobVersion), Eval: api.Evaluation{TriggeredBy: Registered}}
		switch prior := body.EnforcePriorVersion; {
		case current == nil:
			return c, errNotFound
		case c.Next == nil:
			return c, wire.NotFound("job %q at version %d not found", ref.ID, body.JobVersion)
		case c.Next == current:
			return c, wire.BadRequest("can't revert to current version")
		case prior != nil && *prior != *current.Spec.Version:
			return c, wire.Conflict("Current job has version %d; enforcing version %d", *current.Spec.Version, *prior)
		}
		err := cmp.Or(r.Require(mountNeeds(r, c.Next.Spec, on)...), checkCapabilities(r.State, c.Next.Spec))
		if err == nil {
			c.Submitter, err = svc.Authorize(r, c.Next.Spec, on)
		}
		if err == nil {
			warnings, err = svc.SubmitterWarnings(r, c.Next.Spec, c.Submitter)
		}
		return c, err
	})
	if err != nil {
		return nil, err
	}
	result.Warnings = Warnings(warnings)
	return result, nil
}

type tagging struct {
	Ref
	Name, Description string
	Version           *uint64 // nil for the current one
	Remove            bool
}

var setTag = store.NewCommand("job-tag", func(tx *store.Tx, c tagging) (*api.JobVersionTag, error) {
	j, holder := Get(tx.Snapshot, c.Ref), tagged(tx.Snapshot, c.Ref, c.Name)
	if j == nil {
		return nil, errNotFound
	}
	v, tag := j.Current(tx.Snapshot), &api.JobVersionTag{Name: c.Name, Description: c.Description, TaggedTime: tx.Now.UnixNano()}
	if c.Remove {
		v, tag = holder, nil
	} else if c.Version != nil {
		v = numbered(tx.Snapshot, c.Ref, *c.Version)
	}
	if v == nil {
		return nil, wire.NotFound("that version of job %q was not found", c.ID)
	} else if holder != nil && holder != v {
		return nil, wire.Conflict("tag %q is already on version %d of job %q", c.Name, *holder.Spec.Version, c.ID)
	}
	amend(tx, v, func(spec *api.Job) { spec.VersionTag = tag })
	return tag, nil
})

func tagVersion(r *route.Request) (any, error) {
	var body struct {
		Version     *uint64
		Latest      bool
		Description string
	}
	if err := cmp.Or(r.DecodeOptional(&body), checkAddressed(r)); err != nil {
		return nil, err
	}
	c := tagging{Ref: Named(r), Name: r.PathValue("tag"), Description: body.Description, Version: body.Version}
	if body.Latest && *cmp.Or(c.Version, new(uint64)) == 0 {
		c.Version = nil
	}
	if len(c.Name) > maxTagName || len(c.Description) > maxTagDescription {
		return nil, wire.BadRequest("a tag's name may have %d bytes, and its description %d", maxTagName, maxTagDescription)
	}
	return setTag.Run(r.Context(), r, c)
}

func untagVersion(r *route.Request) (any, error) {
	if err := checkAddressed(r); err != nil {
		return nil, err
	}
	_, err := setTag.Run(r.Context(), r, tagging{Ref: Named(r), Name: r.PathValue("tag"), Remove: true})
	return nil, err
}
