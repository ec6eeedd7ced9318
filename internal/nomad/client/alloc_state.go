package client

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/nodeapi"
)

// allocState is the part of an allocation runner that the journal stores, as JSON.
type allocState struct {
	SetUp       bool      `json:"Admitted"` // the allocation's prestart hooks have succeeded
	Ending      bool      // its tasks are being stopped for good
	Ended       time.Time // when all its tasks had ended, poststop tasks included
	Advertised  bool      // it has had a service at some time
	StopOrdered bool      `json:",omitempty"` // the servers stopped it, and it did not end by itself
	Tasks       map[string]*taskState
	Health      allocHealth `json:"Verdict"`
	// AliveUntil is the end of the last heartbeat's TTL, if the group has stop_on_client_after. CutOff says that this has stopped it.
	AliveUntil time.Time `json:",omitzero"`
	CutOff     bool      `json:",omitempty"`
	// Network is nil until it is set up, and for an allocation that sees the node's as it is.
	Network  *nodeapi.NetworkStatus `json:",omitempty"`
	Hostname string                 `json:",omitempty"`
	// Recursors are the name servers that its transparent proxy asks.
	Recursors []string `json:",omitempty"`
	// HostVolumes holds the dynamic host volumes that its tasks have been given, by ID.
	HostVolumes map[string]foundHostVolume `json:",omitempty"`
	// InConsul holds the name of each service instance that may be registered in Consul, by ID.
	InConsul map[string]string `json:",omitempty"`
	// ConsulTokens holds an empty token for an owner that has logged in and was given none.
	ConsulTokens map[tokenOwner]string `json:",omitempty"`
}

// The methods in this file need the allocation's lock.

func (a *allocRunner) group() *api.TaskGroup {
	return a.assignment.Job.LookupTaskGroup(a.assignment.TaskGroup)
}

func (a *allocRunner) anyTask(test func(*taskRunner) bool) bool {
	return slices.ContainsFunc(a.tasks, test)
}

func (a *allocRunner) isSetUp() bool { return a.SetUp }

func (a *allocRunner) ended() bool { return !a.Ended.IsZero() }

// stopped reports whether the servers no longer want the allocation to run.
func (a *allocRunner) stopped() bool {
	return a.StopOrdered || a.stoppedAsUnknown || shouldStop(a.assignment)
}

// recordStopOrder makes a stop final, even if a snapshot restore undoes the order on the servers.
func (a *allocRunner) recordStopOrder() {
	if !a.Ending && !a.anyTask((*taskRunner).failed) {
		a.StopOrdered = true
	}
}

// wantedAgain reports whether the servers want the allocation to run although
// they have stopped it, as they do after a snapshot restore.
func (a *allocRunner) wantedAgain() bool {
	return a.StopOrdered && !a.unknownToServers && !shouldStop(a.assignment)
}

// leaving reports whether the allocation is on its way to its end, so that the servers may have given its resources to another.
func (a *allocRunner) leaving() bool {
	return a.Ending || a.stopped() || a.anyTask((*taskRunner).failed)
}

func (a *allocRunner) skipsShutdownDelay() bool {
	return isSet(a.assignment.DesiredTransition.NoShutdownDelay)
}

func (a *allocRunner) canary() bool {
	return a.assignment.DeploymentStatus != nil && a.assignment.DeploymentStatus.Canary
}

// env returns the environment of a task's block or, if spec is nil, of the group's.
func (a *allocRunner) env(spec *api.Task, inherited, rendered map[string]string) taskenv.Env {
	return taskenv.New(taskenv.Sources{
		Region: a.client.config.Region, Node: a.client.node.current.Load(), Alloc: a.assignment, Dir: a.dir, Network: a.Network,
		Task: spec, Inherited: inherited, Rendered: rendered, Secrets: a.secretsOf(spec), Devices: a.client.devices.Env(a.devicesOf(spec)),
		CSIEndpoint: a.csiEndpoint(spec),
	})
}

// failSetup fails every task because a hook of the allocation has failed.
func (a *allocRunner) failSetup(err error) {
	for _, t := range a.tasks {
		t.fail(setupFailure(err))
	}
}

func isSet(flag *bool) bool { return flag != nil && *flag }
