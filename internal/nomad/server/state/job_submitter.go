package state

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"muster/internal/auth/identity"
	"muster/internal/store"
)

var versionsBySubmitter = store.NewIndex(JobVersions, func(v *JobVersion) []string { return indexIf(v.Submitter != "", v.Submitter) })

func init() {
	JobVersions.OnChangeSince(store.Level2, "20-submitters", func(tx *store.Tx, before, _ *JobVersion) {
		if before != nil && before.Submitter != "" && versionsBySubmitter.First(tx.Snapshot, before.Submitter) == nil {
			identity.ForgetSubmitter(tx, before.Submitter)
		}
	})
}

// SubmitterAt returns the Submitter of the version of a job that has that JobModifyIndex.
func SubmitterAt(s *store.Snapshot, ref JobRef, specIndex uint64) string {
	if v := JobVersions.Get(s, versionKey(ref, specIndex)); v != nil {
		return v.Submitter
	}
	return ""
}

// keepSubmitter stores the revision's submitter, and returns the ID of the one that the job is to have.
// The current submitter is read here and not by the handler, because an unchanged submission replaces it without a new version.
func (c JobRevision) keepSubmitter(tx *store.Tx) string {
	if c.Submitter == nil {
		return SubmitterAt(tx.Snapshot, c.JobRef, c.Prior)
	}
	identity.KeepSubmitter(tx, *c.Submitter)
	return c.Submitter.ID
}

// setSubmitter gives the job's current version another submitter, and changes nothing else.
func setSubmitter(tx *store.Tx, ref JobRef, submitter string) {
	if v := *GetJob(tx.Snapshot, ref).Current(tx.Snapshot); v.Submitter != submitter {
		v.Submitter = submitter
		JobVersions.Put(tx, &v)
	}
}

// ClaimedJobID returns the job's ID as its workloads' identities state it: a child has its parent's.
func ClaimedJobID(spec *api.Job) string {
	return cmp.Or(*cmp.Or(spec.ParentID, new(string)), *spec.ID)
}
