package state

import (
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// A JobVersion is one revision of a job. It outlives its place in the job's
// history, and the job itself, for as long as an allocation refers to it.
type JobVersion struct {
	Spec       *api.Job
	Submission *api.JobSubmission `cbor:",omitempty"`
	// Origin is the JobModifyIndex of the version that this one is a revert to, or its own.
	Origin  uint64
	Retired bool `cbor:",omitempty"` // no longer in the history
	// Submitter is the ID of the identity.Submitter whose rights limit its tasks. It is empty
	// if the version was stored below level 2, with ACLs off, or by a server without the Consul API.
	Submitter string `cbor:",omitempty" level:"2"`
}

// JobVersions holds every JobVersion, oldest first within a job.
var JobVersions = store.NewTable("job-versions", func(v *JobVersion) string { return v.Key() })

// Key is the version's key in JobVersions.
func (v *JobVersion) Key() string { return versionKey(JobRefOf(v.Spec), *v.Spec.JobModifyIndex) }

func versionKey(ref JobRef, specIndex uint64) string {
	return store.Key(ref.Namespace, ref.ID, fmt.Sprintf("%016x", specIndex))
}

func init() {
	JobVersions.OnChange("10-topics", func(tx *store.Tx, _, after *JobVersion) {
		if after != nil {
			JobRefOf(after.Spec).Touch(tx)
		}
	})
}

// SpecAt returns the version of a job that has that JobModifyIndex, or nil.
func SpecAt(s *store.Snapshot, ref JobRef, specIndex uint64) *api.Job {
	if v := JobVersions.Get(s, versionKey(ref, specIndex)); v != nil {
		return v.Spec
	}
	return nil
}

// Current returns the job's current version.
func (j *Job) Current(s *store.Snapshot) *JobVersion {
	return JobVersions.Get(s, versionKey(j.JobRef, j.SpecIndex))
}

// View returns the job as clients see it. It shares all but its top level with the stored version.
func (j *Job) View(s *store.Snapshot) *api.Job {
	view := *j.Current(s).Spec
	view.Status = &j.Status
	view.ModifyIndex = &j.ModifyIndex
	return &view
}

// JobHistory returns a job's versions, newest first.
func JobHistory(s *store.Snapshot, ref JobRef) []*JobVersion {
	history := slices.DeleteFunc(slices.Collect(JobVersions.Scan(s, store.Key(ref.Key(), ""))), func(v *JobVersion) bool { return v.Retired })
	slices.Reverse(history)
	return history
}

// FindVersion returns the newest version in a job's history that fits, or nil.
func FindVersion(s *store.Snapshot, ref JobRef, fits func(*api.Job) bool) *JobVersion {
	for _, v := range JobHistory(s, ref) {
		if fits(v.Spec) {
			return v
		}
	}
	return nil
}

// VersionByNumber returns the version in a job's history that has that number, or nil.
func VersionByNumber(s *store.Snapshot, ref JobRef, number uint64) *JobVersion {
	return FindVersion(s, ref, func(spec *api.Job) bool { return *spec.Version == number })
}

// VersionByTag returns the version in a job's history that has that tag, or nil.
func VersionByTag(s *store.Snapshot, ref JobRef, name string) *JobVersion {
	return FindVersion(s, ref, func(spec *api.Job) bool { return spec.VersionTag != nil && spec.VersionTag.Name == name })
}

// LastStable returns the newest version that was marked stable, or nil.
func LastStable(s *store.Snapshot, ref JobRef) *JobVersion {
	return FindVersion(s, ref, func(spec *api.Job) bool { return *spec.Stable })
}

// amendVersion stores a changed copy of a version. edit may change only the top level of the spec.
func amendVersion(tx *store.Tx, v *JobVersion, edit func(*api.Job)) {
	next := *v
	next.Spec = new(*v.Spec)
	edit(next.Spec)
	JobVersions.Put(tx, &next)
	UpdateJob(tx, JobRefOf(v.Spec), func(j *Job) { j.ModifyIndex = tx.Index })
}

// setVersionStable marks a version as one to revert to, or not, and reports whether it is in the history.
func setVersionStable(tx *store.Tx, ref JobRef, number uint64, stable bool) bool {
	v := VersionByNumber(tx.Snapshot, ref, number)
	if v != nil {
		amendVersion(tx, v, func(spec *api.Job) { spec.Stable = &stable })
	}
	return v != nil
}

// trimHistory keeps the newest versions in a job's history, with those that are tagged and the last stable one.
func trimHistory(tx *store.Tx, ref JobRef, keep int) {
	stable := LastStable(tx.Snapshot, ref)
	for _, v := range JobHistory(tx.Snapshot, ref) {
		if v.Spec.VersionTag == nil {
			keep--
			if keep < 0 && v != stable {
				retireVersion(tx, v)
			}
		}
	}
}

func retireVersion(tx *store.Tx, v *JobVersion) {
	JobVersions.Put(tx, &JobVersion{Spec: v.Spec, Origin: v.Origin, Retired: true, Submitter: v.Submitter})
}

// A TagRequest is the argument of TagVersion.
type TagRequest struct {
	JobRef
	Name, Description string
	Version           *uint64 // nil for the current one
	Remove            bool
}

// TagVersion puts a tag on a version of a job, or removes the tag.
var TagVersion = store.NewCommand("job-tag", func(tx *store.Tx, c TagRequest) (*api.JobVersionTag, error) {
	j := GetJob(tx.Snapshot, c.JobRef)
	holder := VersionByTag(tx.Snapshot, c.JobRef, c.Name)
	if j == nil {
		return nil, ErrJobNotFound
	}
	v := j.Current(tx.Snapshot)
	tag := &api.JobVersionTag{Name: c.Name, Description: c.Description, TaggedTime: tx.Now.UnixNano()}
	if c.Remove {
		v = holder
		tag = nil
	} else if c.Version != nil {
		v = VersionByNumber(tx.Snapshot, c.JobRef, *c.Version)
	}
	if v == nil {
		return nil, wire.NotFound("that version of job %q was not found", c.ID)
	} else if holder != nil && holder != v {
		return nil, wire.Conflict("tag %q is already on version %d of job %q", c.Name, *holder.Spec.Version, c.ID)
	}
	amendVersion(tx, v, func(spec *api.Job) { spec.VersionTag = tag })
	return tag, nil
})

// A StabilityRequest is the argument of SetStability.
type StabilityRequest struct {
	JobRef
	Version uint64
	Stable  bool
}

// SetStability marks a version of a job as stable, or not.
var SetStability = store.NewCommand("job-stability", func(tx *store.Tx, c StabilityRequest) (*JobWriteResult, error) {
	found := setVersionStable(tx, c.JobRef, c.Version, c.Stable)
	if !found {
		return nil, wire.NotFound("job %q at version %d not found", c.ID, c.Version)
	}
	return &JobWriteResult{JobModifyIndex: GetJob(tx.Snapshot, c.JobRef).SpecIndex, Index: tx.Index}, nil
})
