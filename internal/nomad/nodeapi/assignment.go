package nodeapi

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// AllocationsPath is where a node watches its assignments (GET) and reports on its allocations (PUT).
const AllocationsPath = "/v1/muster/node/allocations"

// An Assignment is what the servers want of a node, for one allocation.
type Assignment struct {
	*api.Allocation
	Index int  // the number in its name, as in web[0]
	Load  Load // the resources that it was given
	// HealthPolicy is how the node is to decide the allocation's health, or nil if nobody
	// waits for that. A decision holds for one DeploymentID, which may be empty.
	HealthPolicy *HealthPolicy `json:"Judge"`
	// SpecIndex finds Allocation.Job in the reply, which holds each job once.
	SpecIndex uint64
	// HostVolumes are what its volume blocks of type host were given. Servers of Muster 0.1 name none.
	// While AwaitsVolumes is set, no task may start.
	HostVolumes   []HostVolumeUse `json:",omitempty"`
	AwaitsVolumes bool            `json:",omitempty"`
	Disk          DiskOrder       `json:",omitempty"`
}

// A HealthPolicy finds an allocation healthy once its tasks have run, and with ByChecks
// its checks have passed, for MinHealthy without a break; and unhealthy if a
// task fails or Deadline passes first.
type HealthPolicy struct {
	ByChecks             bool
	MinHealthy, Deadline time.Duration
}

// Assignments are a node's allocations at one index.
type Assignments struct {
	Index uint64 `json:"-"`
	// Floor changes with each restore, after which indexes cannot be compared with earlier ones. Level is the cluster's.
	Floor uint64
	Level store.Level
	// Known lists the IDs of all allocations on the node, ended ones too. Absence is no order to stop one: see ReportUnlisted.
	Known []string
	// Changed are the allocations whose desired state has changed since the index that was asked for.
	Changed []*Assignment
	Specs   map[string]*api.Job `json:",omitempty"`
	// Digest stands for the desired state of all the node's allocations. Servers of Muster 0.1 send none.
	Digest uint64 `json:",omitempty"`
	// Resumed says that Changed leaves out what the node holds already and the servers have as running. See Resume.
	Resumed bool `json:",omitempty"`

	resumeFrom uint64
}

// Resume returns what to pass to WatchAssignments after a failure, if these were the last assignments. The server that
// answers may have another state, so it answers at once, and with all allocations unless its digest at their index is the same.
// Otherwise each new leader would send every allocation in the cluster, and be sent a report of each.
func (all Assignments) Resume() Assignments {
	return Assignments{Digest: all.Digest, resumeFrom: all.Index}
}

// SpecKey is the key of the assignment's job in Assignments.Specs.
func (a *Assignment) SpecKey() string { return fmt.Sprint(a.Namespace, " ", a.JobID, " ", a.SpecIndex) }

// WatchAssignments waits, for up to a few minutes, until the desired state of the node's allocations has
// changed since last, which is zero at first. Assignments of one version of a job share their Job.
func WatchAssignments(ctx context.Context, servers *link.Link, last Assignments) (all Assignments, err error) {
	path := fmt.Sprint(AllocationsPath, "?index=", last.Index, "&floor=", last.Floor)
	if last.resumeFrom != 0 && last.Digest != 0 {
		path += fmt.Sprint("&resume=", last.resumeFrom, "&digest=", last.Digest)
	}
	header, err := servers.Call(ctx, link.Call{Method: http.MethodGet, Path: path}, &all)
	if err != nil {
		return all, err
	}
	for _, a := range all.Changed {
		a.Job = all.Specs[a.SpecKey()]
	}
	all.Index, err = strconv.ParseUint(header.Get(wire.Nomad.IndexHeader()), 10, 64)
	return all, err
}

// UnlistedPath is where a node reports the allocations that it runs and Assignments.Known lacks.
const UnlistedPath = AllocationsPath + "/unlisted"

// A StopOrder is the servers' answer about allocations that a node runs and they do not list.
type StopOrder struct{ Stop []string }

// ReportUnlisted asks the leader what is to become of at most MaxReports allocations. Only the node's own cluster answers.
func ReportUnlisted(ctx context.Context, servers *link.Link, ids []string) (order StopOrder, err error) {
	_, err = servers.Call(ctx, link.Call{Method: http.MethodPut, Path: UnlistedPath + "?consistent", Body: ids}, &order)
	return order, err
}
