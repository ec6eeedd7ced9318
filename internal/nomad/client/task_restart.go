package client

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/driver"
)

// A restartTracker counts a task's restarts in the present interval of its restart policy. The journal stores it.
type restartTracker struct {
	Count int
	Since time.Time
}

// next counts a failure, and returns how long to wait before the next run, if there is to be one.
func (r *restartTracker) next(policy *api.RestartPolicy, now time.Time) (delay time.Duration, reason string, again bool) {
	if r.Since.IsZero() || now.Sub(r.Since) > *policy.Interval {
		*r = restartTracker{Since: now}
	}
	r.Count++
	switch {
	case r.Count <= *policy.Attempts:
		return *policy.Delay + rand.N(*policy.Delay/4+1), "Restart within policy", true
	case *policy.Mode == api.RestartPolicyModeDelay:
		return r.Since.Add(*policy.Interval).Sub(now), "Exceeded allowed attempts, applying a delay", true
	case *policy.Attempts == 0:
		return 0, "Policy allows no restarts", false
	}
	return 0, fmt.Sprintf(`Exceeded allowed attempts %d in interval %v and mode is "fail"`, *policy.Attempts, *policy.Interval), false
}

// A restartOrder asks for a task's present run to be replaced.
type restartOrder struct {
	Failure bool // it counts against the restart policy
}

// The methods below need the allocation's lock.

// orderRestart has the present run replaced, and reports whether there is a run to replace.
func (t *taskRunner) orderRestart(reason string, failure bool) bool {
	if !t.running() || t.mustStop() {
		return false
	}
	if t.Restart == nil {
		t.Restart = &restartOrder{failure}
		e := event(api.TaskRestartSignal, reason, "restart_reason", reason)
		e.RestartReason = e.DisplayMessage
		t.record(e)
	}
	return true
}

// skipDelay has a task that waits for its restart delay, or for the servers, start now. It reports whether it was waiting.
func (t *taskRunner) skipDelay(reason string) bool {
	if !t.delayed || t.mustStop() {
		return false
	}
	t.delayed = false
	t.NotBefore = time.Time{}
	t.record(event(api.TaskRestartSignal, reason, "restart_reason", reason))
	return true
}

// restartNow carries out an operator's request to restart a task that is running or delayed, and reports whether it was either.
func (t *taskRunner) restartNow(reason string) bool {
	if t.running() {
		return t.orderRestart(reason, false)
	}
	return t.skipDelay(reason)
}

// restartAll runs every task again, in the order of their lifecycle, even those that have finished.
func (a *allocRunner) restartAll(reason string) {
	for _, t := range a.tasks {
		if t.isPoststop() {
			continue
		}
		t.Began = false
		restarted := t.restartNow(reason)
		if !restarted && !t.alive() {
			t.record(event(api.TaskRestartSignal, reason, "restart_reason", reason))
			t.FinishedAt = time.Time{}
			t.scheduleRestart(time.Now(), 0, "")
		}
	}
}

// handleExit records the end of a run, and decides what comes next.
func (t *taskRunner) handleExit(exit driver.Exit) {
	order := t.Restart
	killed := t.stopping
	t.process = nil
	t.runLost = false
	t.Restart = nil
	t.PendingChanges = nil
	t.stopping = false
	t.Run++
	t.record(terminatedEvent(exit))
	t.runs.addExit(exit, killed)
	switch {
	case t.mustStop():
		t.markDead(exit.Time)
		if killed {
			t.record(event(api.TaskKilled, "Task successfully killed"))
		}
	case order != nil && !order.Failure:
		t.scheduleRestart(exit.Time, 0, "")
	case order == nil && exit.Succeeded() && t.runsToCompletion():
		t.markDead(exit.Time)
	default:
		t.applyRestartPolicy(exit.Time)
	}
}

// applyRestartPolicy counts a failure, and either schedules a restart or fails the task.
func (t *taskRunner) applyRestartPolicy(at time.Time) {
	delay, reason, again := t.Attempts.next(t.spec().RestartPolicy, at)
	if again {
		t.scheduleRestart(at, delay, reason)
	} else {
		t.giveUp(at, reason)
	}
}

func (t *taskRunner) scheduleRestart(at time.Time, delay time.Duration, reason string) {
	t.State = pending
	t.NotBefore = at.Add(delay)
	t.LastRestart = at
	t.Restarts++
	e := event(api.TaskRestarting, fmt.Sprint("Task restarting in ", delay.Round(time.Millisecond)), "restart_reason", reason, "start_delay", fmt.Sprint(int64(delay)))
	e.RestartReason = reason
	e.StartDelay = int64(delay)
	t.record(e)
}

func (t *taskRunner) giveUp(at time.Time, reason string) {
	e := event(api.TaskNotRestarting, reason, "restart_reason", reason, "fails_task", "true")
	e.RestartReason = reason
	t.fail(e)
	t.markDead(at)
}
