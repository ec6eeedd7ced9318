package alloc

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"hash/fnv"
	"net/http"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/lru"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// maxSpecBytes bounds the versions of jobs that are kept as JSON. Each is sent to all the nodes that run it, at about the same time.
const maxSpecBytes = 8 << 20

// An assigner tells nodes what to run.
type assigner struct {
	queue *replyQueue
	specs *lru.Cache[*api.Job, []byte]
}

func assignmentsRoute(server *cluster.Server) route.Route {
	as := assigner{newReplyQueue(server), lru.New[*api.Job, []byte](maxSpecBytes)}
	return route.Route{
		Pattern: "GET " + nodeapi.AllocationsPath, Doc: "Wait for a change to what this node is to run", For: route.Nodes,
		Watch:  func(r *route.Request) store.Topic { return state.AssignmentsTopic(r.AgentName()) },
		Handle: as.list,
	}
}

func (as assigner) list(r *route.Request) (any, error) {
	found, err := findChanges(r)
	if err != nil {
		return nil, err
	}
	if found.onlyNew && r.State.Level >= store.Level2 { // below that level nothing touches state.OrdersTopic
		leave, err := as.queue.await(r)
		defer leave()
		if err != nil {
			return nil, err
		}
		if found, err = findChanges(r); err != nil {
			return nil, err
		}
	}
	return as.encode(r, found)
}

// changes are what a node is to be sent.
type changes struct {
	nodeapi.Assignments // without Changed and Specs
	changed             []*state.Alloc
	onlyNew             bool // there are changes, and none is an order to stop or update an allocation
}

func findChanges(r *route.Request) (found changes, _ error) {
	since, err := r.Index()
	floor, badFloor := r.Uint("floor")
	resume, badResume := r.Uint("resume")
	digest, badDigest := r.Uint("digest")
	if err := cmp.Or(err, badFloor, badResume, badDigest); err != nil {
		return found, err
	}
	switch {
	case since < r.State.Floor(): // a restore may have brought back older rows
		since = 0
	case since > r.State.Index || floor != 0 && floor != r.State.Floor(): // the query would wait for an index of lost data
		return found, wire.Errorf(http.StatusPreconditionFailed, "the index is not of this state: ask again with none")
	}
	allocs := slices.Collect(state.AllocsByNode.Find(r.State, r.AgentName()))
	found.Assignments = nodeapi.Assignments{Floor: r.State.Floor(), Level: r.State.Level, Digest: digestAt(r.State, allocs, r.State.Index)}
	found.Resumed = resume > 0 && digest == digestAt(r.State, allocs, resume)
	if found.Resumed {
		since = resume
	}
	found.Known = slices.Grow(found.Known, len(allocs))
	anyOrder := false
	for _, a := range allocs {
		found.Known = append(found.Known, a.ID)
		if a.WantIndex > since || found.Resumed && !isSettled(a) {
			found.changed = append(found.changed, a)
			anyOrder = anyOrder || a.WantIndex > since && a.WantIndex != a.CreateIndex
		}
	}
	found.onlyNew = len(found.changed) > 0 && !anyOrder
	return found, nil
}

// isSettled reports whether the servers have all that a node has to report of an allocation that goes on running.
func isSettled(a *state.Alloc) bool {
	hasHealthPolicy := a.DeploymentID != "" || a.JobType == api.JobTypeService // a drain waits for the health of a service's allocations
	return a.Active() && a.Status == api.AllocClientStatusRunning && !a.Retagging && (a.Health != nil || !hasHealthPolicy)
}

// digestAt returns nodeapi.Assignments.Digest as it was at an index, or another number if one of those allocations has changed or gone since.
func digestAt(s *store.Snapshot, allocs []*state.Alloc, index uint64) uint64 {
	sum := fnv.New64a()
	item := binary.AppendUvarint(nil, s.Floor())
	_, _ = sum.Write(item) // a hash's Write never fails
	for _, a := range allocs {
		if a.WantIndex <= index {
			item = binary.AppendUvarint(append(item[:0], a.ID...), a.WantIndex)
			_, _ = sum.Write(item)
		}
	}
	return sum.Sum64()
}

// encode returns nodeapi.Assignments as JSON. It puts Specs in by itself, since the library would parse their JSON again.
func (as assigner) encode(r *route.Request, found changes) (any, error) {
	specs := map[string]*api.Job{}
	for _, a := range found.changed {
		assignment, err := assignmentOf(r, a)
		if err != nil {
			return nil, err
		}
		specs[assignment.SpecKey()] = assignment.Job
		assignment.Job = nil
		found.Changed = append(found.Changed, assignment)
	}
	rest, err := json.Marshal(found.Assignments)
	if err != nil {
		return nil, err
	}
	parts := [][]byte{[]byte(`{"Specs":{`)}
	var comma []byte
	for key, spec := range specs {
		name, _ := json.Marshal(key) // any string can be encoded
		value, err := as.encodeSpec(spec)
		if err != nil {
			return nil, err
		}
		parts = append(parts, comma, name, []byte(":"), value)
		comma = []byte(",")
	}
	parts = append(parts, []byte("},"), rest[len("{"):])
	return route.Reply{ContentType: "application/json", Body: slices.Concat(parts...)}, nil
}

func (as assigner) encodeSpec(spec *api.Job) ([]byte, error) {
	if encoded, ok := as.specs.Get(spec); ok {
		return encoded, nil
	}
	encoded, err := json.Marshal(spec)
	if err == nil {
		as.specs.Put(spec, encoded, len(encoded))
	}
	return encoded, err
}

// assignmentOf returns an allocation as its node is sent it, with its job.
func assignmentOf(r *route.Request, a *state.Alloc) (*nodeapi.Assignment, error) {
	view := a.ViewForNode(a.Spec(r.State))
	group := view.Job.LookupTaskGroup(a.Group)
	// The scheduler gives an old node no allocation that it cannot read, but a node may have been downgraded since.
	if a.Active() && r.SenderLevel() < store.MaxLevel {
		if err := r.CheckReadable(state.GroupFeatures(view.Job, group)); err != nil {
			return nil, err
		}
	}
	return &nodeapi.Assignment{
		Allocation: view, Index: a.Index, Load: a.Load, HealthPolicy: state.HealthPolicyOf(a, group), SpecIndex: a.SpecIndex,
		HostVolumes: a.HostVolumeUses(r.State), AwaitsVolumes: a.AwaitsVolumes, Disk: a.DiskOrder(),
	}, nil
}
