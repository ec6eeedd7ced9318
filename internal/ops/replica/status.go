package replica

import (
	"strings"
	"time"
)

// Status is the state of replication on the leader, with the field names of Consul's API.
type Status struct {
	Enabled, Running                                           bool
	SourceDatacenter, ReplicationType, LastErrorMessage        string
	ReplicatedIndex, ReplicatedRoleIndex, ReplicatedTokenIndex uint64
	LastSuccess, LastError                                     time.Time
}

// Failing reports whether the last attempt failed.
func (s Status) Failing() bool { return s.Running && s.LastError.After(s.LastSuccess) }

// Status returns the zero Status in the primary.
func (r *Replicator) Status() Status {
	if r.Datacenter == r.Primary {
		return Status{}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.status
	index := sourceOf(r.Server.Store().Snapshot()).Index
	s.Enabled = true
	s.SourceDatacenter = r.Primary
	s.ReplicationType = "tokens"
	s.ReplicatedIndex = index
	s.ReplicatedRoleIndex = index
	s.ReplicatedTokenIndex = index
	return s
}

func (r *Replicator) recordSuccess() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status.Failing() {
		r.Logger.Info("replication from the primary datacenter works")
	}
	r.status.Running = true
	r.status.LastSuccess = time.Now().UTC()
}

func (r *Replicator) recordFailure(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line, _, _ := strings.Cut(err.Error(), "\n") // the rest of a refusal quotes rules
	if !r.status.Failing() || line != r.status.LastErrorMessage {
		r.Logger.Warn("cannot replicate from the primary datacenter; the last copy stays in force", "primary", r.Primary, "error", err)
	}
	r.status.Running = true
	r.status.LastError = time.Now().UTC()
	r.status.LastErrorMessage = line
}

func (r *Replicator) recordStop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status.Running = false
}
