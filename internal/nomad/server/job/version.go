package job

import (
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/store"
)

// A Version is one revision of a job. It outlives its place in the job's
// history, and the job itself, for as long as an allocation refers to it.
type Version struct {
	Spec       *api.Job
	Submission *api.JobSubmission `cbor:",omitempty"`
	// Origin is the JobModifyIndex of the version that this one is a revert to, or its own.
	Origin  uint64
	Retired bool `cbor:",omitempty"` // no longer in the history
	// Submitter is the ID of the identity.Submitter whose rights limit its tasks. It is empty
	// if the version was stored below level 2, with ACLs off, or by a server without the Consul API.
	Submitter string `cbor:",omitempty" level:"2"`
}

// Versions holds every Version, oldest first within a job.
var Versions = store.NewTable("job-versions", func(v *Version) string { return v.Key() })

// Key is the version's key in Versions.
func (v *Version) Key() string { return versionKey(RefOf(v.Spec), *v.Spec.JobModifyIndex) }

func versionKey(ref Ref, specIndex uint64) string {
	return store.Key(ref.Namespace, ref.ID, fmt.Sprintf("%016x", specIndex))
}

func init() {
	Versions.OnChange("10-topics", func(tx *store.Tx, _, after *Version) {
		if after != nil {
			RefOf(after.Spec).Touch(tx)
		}
	})
}

// SpecAt returns the version of a job that has that JobModifyIndex, or nil.
func SpecAt(s *store.Snapshot, ref Ref, specIndex uint64) *api.Job {
	if v := Versions.Get(s, versionKey(ref, specIndex)); v != nil {
		return v.Spec
	}
	return nil
}

// Current returns the job's current version.
func (j *Job) Current(s *store.Snapshot) *Version {
	return Versions.Get(s, versionKey(j.Ref, j.SpecIndex))
}

// View returns the job as clients see it. It shares all but its top level with the stored version.
func (j *Job) View(s *store.Snapshot) *api.Job {
	view := *j.Current(s).Spec
	view.Status, view.ModifyIndex = &j.Status, &j.ModifyIndex
	return &view
}

// History returns a job's versions, newest first.
func History(s *store.Snapshot, ref Ref) []*Version {
	history := slices.DeleteFunc(slices.Collect(Versions.Scan(s, store.Key(ref.Key(), ""))), func(v *Version) bool { return v.Retired })
	slices.Reverse(history)
	return history
}

func findVersion(s *store.Snapshot, ref Ref, fits func(*api.Job) bool) *Version {
	for _, v := range History(s, ref) {
		if fits(v.Spec) {
			return v
		}
	}
	return nil
}

func numbered(s *store.Snapshot, ref Ref, number uint64) *Version {
	return findVersion(s, ref, func(spec *api.Job) bool { return *spec.Version == number })
}

func tagged(s *store.Snapshot, ref Ref, name string) *Version {
	return findVersion(s, ref, func(spec *api.Job) bool { return spec.VersionTag != nil && spec.VersionTag.Name == name })
}

// LastStable returns the newest version that was marked stable, or nil.
func LastStable(s *store.Snapshot, ref Ref) *Version {
	return findVersion(s, ref, func(spec *api.Job) bool { return *spec.Stable })
}

// amend stores a copy of a version whose spec's top level edit has changed.
func amend(tx *store.Tx, v *Version, edit func(*api.Job)) {
	next := *v
	next.Spec = new(*v.Spec)
	edit(next.Spec)
	Versions.Put(tx, &next)
	Change(tx, RefOf(v.Spec), func(j *Job) { j.ModifyIndex = tx.Index })
}

// MarkStable marks a version as one to revert to, or not, and reports whether it is in the history.
func MarkStable(tx *store.Tx, ref Ref, number uint64, stable bool) bool {
	v := numbered(tx.Snapshot, ref, number)
	if v != nil {
		amend(tx, v, func(spec *api.Job) { spec.Stable = &stable })
	}
	return v != nil
}

// trim keeps the newest versions in a job's history, with those that are tagged and the last stable one.
func trim(tx *store.Tx, ref Ref, keep int) {
	stable := LastStable(tx.Snapshot, ref)
	for _, v := range History(tx.Snapshot, ref) {
		if v.Spec.VersionTag == nil {
			if keep--; keep < 0 && v != stable {
				retire(tx, v)
			}
		}
	}
}

func retire(tx *store.Tx, v *Version) {
	Versions.Put(tx, &Version{Spec: v.Spec, Origin: v.Origin, Retired: true, Submitter: v.Submitter})
}
