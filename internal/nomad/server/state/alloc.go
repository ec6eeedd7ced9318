package state

import (
	"cmp"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// An Alloc is a stored allocation. It refers to its job's version and holds no copy.
type Alloc struct {
	ID      string
	Job     JobRef
	JobType string
	Group   string
	Index   int // the number in its name, as in web[0]
	// JobCreateIndex tells the job from a purged one with the same ID, and SpecIndex finds the version.
	JobVersion, JobCreateIndex, SpecIndex uint64
	EvalID, NodeID, NodeName              string

	Load          nodeapi.Load
	Ports         []api.PortMapping `cbor:",omitempty"` // each labelled with its jobspec.Port.Key
	Oversubscribe bool              `cbor:",omitempty"` // its tasks' memory_max applies
	Choice        PlacementMetrics
	// Cores are the node's cores that its tasks have reserved. Each counts as CoreMHz in Load.
	Cores   []uint16 `cbor:",omitempty" level:"2"`
	CoreMHz int64    `cbor:",omitempty" level:"2"`
	// HostVolumes are its volume blocks of type host, in order. AwaitsVolumes is set while one still has another writer.
	HostVolumes   []nodeapi.HostVolumeUse `cbor:",omitempty" level:"2"`
	AwaitsVolumes bool                    `cbor:",omitempty" level:"2"`

	CSIVolumes []CSIUse `cbor:",omitempty" level:"2"`
	Devices    []Device `cbor:",omitempty" level:"2"`

	// The desired state, which the servers set.
	Stopped         bool   `cbor:",omitempty"`
	StopReason      string `cbor:",omitempty"`
	Migrate         bool   `cbor:",omitempty"` // the scheduler is to stop it and place another
	Replace         bool   `cbor:",omitempty"` // it was stopped while the job still wants it, so the scheduler places a successor
	Final           bool   `cbor:",omitempty"` // batch work that a drain cut short is not run again, as in Nomad
	ForceReschedule bool   `cbor:",omitempty"`
	NoShutdownDelay bool   `cbor:",omitempty"`
	// WantIndex is the index of the last change to the desired state, which its node must fetch.
	WantIndex uint64

	// The state that its node reports.
	Status      string
	Description string                 `cbor:",omitempty"`
	Tasks       *nodeapi.PackedTasks   `cbor:",omitempty"`
	Network     *nodeapi.NetworkStatus `cbor:",omitempty" level:"2"`
	EndTime     int64                  `cbor:",omitempty"` // when the servers learnt that it had ended

	DeploymentID string       `cbor:",omitempty"`
	Canary       bool         `cbor:",omitempty"`
	Health       *AllocHealth `cbor:",omitempty"` // nil until it is decided
	// Retagging is set from a canary's promotion until its node has listed it under the main tags.
	Retagging bool `cbor:",omitempty" level:"2"`

	Previous, Next string       `cbor:",omitempty"`
	FollowupEvalID string       `cbor:",omitempty"`
	Reschedules    []Reschedule `cbor:",omitempty"`
	Preempted      []string     `cbor:",omitempty"`
	PreemptedBy    string       `cbor:",omitempty"`

	// DiskSource is the allocation whose ephemeral disk it has yet to take over. On that
	// allocation DiskKept is set until a replacement has a whole copy, and then DiskCopied.
	DiskSource           string `cbor:",omitempty" level:"2"`
	DiskKept, DiskCopied bool   `cbor:",omitempty" level:"2"`
	// Absence is set when it becomes unknown. KeptIndex is when it was last kept instead of a replacement.
	Absence   *Absence `cbor:",omitempty" level:"2"`
	KeptIndex uint64   `cbor:",omitempty" level:"2"`
	// ReplaceAfter is when its silent node must have stopped it, if it was lost with stop_on_client_after.
	ReplaceAfter int64 `cbor:",omitempty" level:"2"`

	CreateTime, ModifyTime int64 // Unix nanoseconds, like EndTime
	store.Stamp
}

// AllocHealth is whether an allocation was found healthy, and when. Deployments and drains wait for it.
type AllocHealth struct {
	Healthy bool
	Time    time.Time
	Index   uint64
}

// A Reschedule is one replacement after a failure, in the chain that led to an allocation.
type Reschedule struct {
	api.RescheduleEvent
	Delay time.Duration
}

// PlacementMetrics record how an allocation's node was picked: the nodes looked at, and the parts of its score.
type PlacementMetrics struct {
	Evaluated, Filtered, Exhausted                  int     `cbor:",omitempty"` // nodes
	Fit, Crowding, Affinity, Spread, Penalty, Score float32 `cbor:",omitempty"`
}

var (
	// Allocs holds the allocations by ID.
	Allocs = store.NewTable("allocations", func(a *Alloc) string { return a.ID })
	// AllocsByJob finds allocations by JobRef.Key.
	AllocsByJob = store.NewIndex(Allocs, func(a *Alloc) []string { return []string{a.Job.Key()} })
	// AllocsByNode finds allocations by their node's ID.
	AllocsByNode = store.NewIndex(Allocs, func(a *Alloc) []string { return []string{a.NodeID} })
)

// The prefixes of NodeAllocsTopic, AssignmentsTopic and OrdersTopic.
const (
	onNodeTopic  = "allocations-on/"
	forNodeTopic = "allocations-for/"
	ordersTopic  = "allocation-orders/"
)

// NodeAllocsTopic is touched by every change to an allocation on a node.
func NodeAllocsTopic(nodeID string) store.Topic { return store.Exactly(onNodeTopic + nodeID) }

// AssignmentsTopic is touched when the desired state of an allocation on a node changes, or the allocation is deleted.
func AssignmentsTopic(nodeID string) store.Topic { return store.Exactly(forNodeTopic + nodeID) }

// OrdersTopic is touched, from Level2 on, when the desired state changes of an allocation that a node had before.
func OrdersTopic(nodeID string) store.Topic { return store.Exactly(ordersTopic + nodeID) }

// Name is the allocation's name: shop.web[0].
func (a *Alloc) Name() string { return a.Job.ID + "." + a.Group + "[" + strconv.Itoa(a.Index) + "]" }

// Ended reports whether the allocation is complete, failed or lost.
func (a *Alloc) Ended() bool { return isTerminalStatus(a.Status) }

func isTerminalStatus(status string) bool {
	return status == api.AllocClientStatusComplete || status == api.AllocClientStatusFailed || status == api.AllocClientStatusLost
}

// Active reports whether the allocation is meant to run and has not ended, and so holds its resources. A nil Alloc is not active.
func (a *Alloc) Active() bool { return a != nil && !a.Stopped && !a.Ended() }

// Healthy reports whether the allocation is active and has been found healthy. One that is
// unknown is not, nor is one that is back and may yet have to make way for its replacement.
func (a *Alloc) Healthy() bool {
	return a.Active() && a.Absence == nil && a.Health != nil && a.Health.Healthy
}

// Spec returns the version of the job that the allocation runs.
func (a *Alloc) Spec(s *store.Snapshot) *api.Job { return SpecAt(s, a.Job, a.SpecIndex) }

// SaveAlloc stores a changed copy of an allocation, for a change that its node need not fetch.
func SaveAlloc(tx *store.Tx, a Alloc) {
	a.Stamp = a.Stamp.Next(tx)
	a.ModifyTime = tx.Now.UnixNano()
	if a.Ended() {
		a.EndTime = cmp.Or(a.EndTime, a.ModifyTime)
	}
	a.CreateTime = cmp.Or(a.CreateTime, a.ModifyTime)
	Allocs.Put(tx, &a)
}

// SaveDesiredState is SaveAlloc for a change that the allocation's node must fetch.
func SaveDesiredState(tx *store.Tx, a Alloc) {
	a.WantIndex = tx.Index
	SaveAlloc(tx, a)
}

func init() {
	Allocs.OnChange("10-topics-usage-and-summary", func(tx *store.Tx, before, after *Alloc) {
		a := cmp.Or(after, before)
		tx.Touch(onNodeTopic + a.NodeID)
		if after == nil || after.WantIndex == tx.Index {
			tx.Touch(forNodeTopic + a.NodeID)
		}
		a.Job.Touch(tx)
		if before.Active() != after.Active() {
			updateUsage(tx, a, after.Active())
		}
		if after != nil && (before == nil || before.Status != after.Status || before.Active() != after.Active()) {
			countInSummary(tx, before, after)
		}
	})
	Allocs.OnChangeSince(store.Level2, "11-orders-topic", func(tx *store.Tx, _, after *Alloc) {
		if after != nil && after.WantIndex == tx.Index && after.CreateIndex != tx.Index {
			tx.Touch(ordersTopic + after.NodeID)
		}
	})
}

// GroupFeatures returns the features that a node's agent must know to run one group of a job.
func GroupFeatures(spec *api.Job, group *api.TaskGroup) []store.Feature {
	alone := *spec
	alone.TaskGroups = []*api.TaskGroup{group}
	return store.FeaturesOf(&alone)
}
