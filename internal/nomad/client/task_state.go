package client

import (
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/client/template"
	"muster/internal/nomad/jobspec"
)

// The states of a task.
const (
	pending = "pending"
	running = "running"
	dead    = "dead"
)

// taskState is the part of a task runner that the journal stores, as JSON.
type taskState struct {
	api.TaskState // its Events are replaced, never modified

	Run        int    // counts the runs that are over, and so numbers the present run
	Built      bool   // the task's directory exists
	Downloaded int    `json:",omitempty"` // how many of the task's artifacts have been downloaded
	Began      bool   // the task has started since the whole allocation was last restarted
	Boot       string `json:",omitempty"` // the machine's BootID when the task last ran
	Attempts   restartTracker
	NotBefore  time.Time            // the end of the restart delay
	Renewals   map[string]time.Time `json:",omitempty"` // when each identity is next due for renewal

	Container *containerAddress `json:",omitempty"` // of the present run; see findAddress

	AvoidsCores bool `json:",omitempty"` // the present run is kept off cores that others have reserved

	PayloadWritten bool `json:",omitempty"` // the dispatch payload has been written to its file

	Tmpfs         bool  `json:",omitempty"` // the secrets directory is a tmpfs
	LostArtifacts []int `json:",omitempty"` // the indexes of downloaded artifacts that were lost with an earlier tmpfs

	SealKey []byte `json:",omitempty"` // encrypts the task's sealedFiles

	Samples map[string]template.Samples `json:",omitempty"` // by each template's destination; replaced, never modified

	// These have yet to be applied to the present run.
	Restart        *restartOrder `json:",omitempty"`
	PendingChanges []string      `json:"Untold,omitempty"` // the destinations of templates that have changed
}

// The methods in this file need the allocation's lock.

// spec returns the task's block, which an in-place update may change.
func (t *taskRunner) spec() *api.Task { return taskNamed(t.alloc.group(), t.name) }

// env returns the task's environment, without inherited and rendered variables.
func (t *taskRunner) env() taskenv.Env { return t.alloc.env(t.spec(), nil, nil) }

func (t *taskRunner) runID() string    { return fmt.Sprintf("%s/%s/%d", t.alloc.id, t.name, t.Run) }
func (t *taskRunner) alive() bool      { return t.State != dead }
func (t *taskRunner) running() bool    { return t.State == running }
func (t *taskRunner) serving() bool    { return t.running() && !t.stopping && !t.runLost }
func (t *taskRunner) failed() bool     { return t.Failed && !t.alive() }
func (t *taskRunner) deadLeader() bool { return !t.alive() && t.spec().Leader }

// rerendersTemplates reports whether each restart renders the templates afresh.
func (t *taskRunner) rerendersTemplates() bool { return *t.spec().RestartPolicy.RenderTemplates }

// blocksPoststop reports whether the poststop tasks are waiting for this task.
func (t *taskRunner) blocksPoststop() bool { return t.alive() && !t.isPoststop() }

// mustStop reports whether the task must not start again.
func (t *taskRunner) mustStop() bool {
	return t.killRequested || t.Failed || t.alloc.leaving() && !t.isPoststop()
}

// mayStart reports whether the tasks that the lifecycle blocks put before this task have done their part.
func (t *taskRunner) mayStart() bool {
	a := t.alloc
	switch {
	case t.Began || t.isPrestart():
		return true
	case t.isPoststop():
		return a.Ending && !a.anyTask((*taskRunner).blocksPoststop)
	case t.lifecycle == api.TaskLifecycleHookPoststart:
		return !a.anyTask(func(other *taskRunner) bool { return other.isMain() && !other.Began })
	}
	return !a.anyTask(func(other *taskRunner) bool {
		return other.isPrestart() && (other.Failed || !other.Began || !other.sidecar && other.alive())
	})
}

// runsToCompletion reports whether exit code 0 finishes the task, rather than being a failure like any other.
func (t *taskRunner) runsToCompletion() bool {
	return !t.sidecar && (!t.isMain() || jobspec.IsBatch(*t.alloc.assignment.Job.Type))
}

func (t *taskRunner) markRunning(p driver.Process) {
	t.process = p
	t.State = running
	t.StartedAt = p.Started()
	t.Began = true
	t.runs.started++
	t.Boot = t.alloc.client.bootID
	t.awaitsServers = false
	t.record(event(api.TaskStarted, "Task started by client"))
}

func (t *taskRunner) markDead(at time.Time) {
	if t.alive() {
		t.State = dead
		t.FinishedAt = at
	}
}

// fail has the task stopped, and its allocation with it.
func (t *taskRunner) fail(why api.TaskEvent) {
	if t.alive() && !t.Failed {
		why.FailsTask = true
		t.Failed = true
		t.record(why)
	}
}
