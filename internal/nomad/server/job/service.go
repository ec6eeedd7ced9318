// Package job serves jobs and evaluations: it checks and authorizes what is submitted, and
// launches periodic jobs when they are due. The tables and commands are in package state.
package job

import (
	"cmp"
	"errors"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/cluster"
	"muster/internal/lib/hcltree"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// Settings are the operator's bounds on jobs.
type Settings struct {
	jobspec.Limits
	// MaxSourceSize is the longest source of a job that is kept.
	MaxSourceSize hcltree.ByteSize `key:"job_max_source_size" json:"JobMaxSourceSize"`
	// TrackedVersions is the length of a job's history, besides the tagged versions.
	TrackedVersions int `key:"job_tracked_versions" json:"JobTrackedVersions"`
}

// DefaultSettings are Nomad's.
var DefaultSettings = Settings{Limits: jobspec.DefaultLimits, MaxSourceSize: 1_000_000, TrackedVersions: 6}

// A Service checks the jobs that are submitted, and stores them.
type Service struct {
	Server *cluster.Server // nil on a client agent
	Region string
	Settings
	Identity *identity.Service
	Logins   *login.Service // nil records no submitters
	Consul   Consul
	// Intentions is nil if the server has no mesh of its own.
	Intentions IntentionCheck
	Vault      VaultTrial
	// VaultIdentity is given to each task that has a vault block and no identity for it.
	VaultIdentity api.WorkloadIdentity
}

const maxAttempts = 32 // of one request, while others change the same job

// revise applies what plan makes of a job's current version, which is nil if
// there is no such job. If the job changes meanwhile, revise tries again.
func (svc *Service) revise(r *route.Request, ref state.JobRef, plan func(current *state.JobVersion) (state.JobRevision, error)) (*state.JobWriteResult, error) {
	for range maxAttempts {
		snapshot := svc.Server.Store().Snapshot()
		var current *state.JobVersion
		j := state.GetJob(snapshot, ref)
		if j != nil {
			current = j.Current(snapshot)
		}
		r.State = snapshot
		c, err := plan(current)
		if err != nil {
			return nil, err
		}
		c.JobRef = ref
		c.Prior = cmp.Or(j, new(state.Job)).SpecIndex
		c.Keep = svc.TrackedVersions
		result, err := state.ReviseJob.Run(r.Context(), r, c)
		if !errors.Is(err, state.ErrJobChanged) {
			return result, err
		}
	}
	return nil, state.ErrJobChanged
}
