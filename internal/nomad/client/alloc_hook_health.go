package client

import (
	"cmp"
	"fmt"
	"time"
)

// allocHealth is an allocation's health as part of one deployment, or of none. The journal stores it.
type allocHealth struct {
	DeploymentID string
	Since        time.Time // when the health watcher began; zero before that
	Healthy      *bool     // nil until it is decided
	Time         time.Time // of the decision
}

func (h *allocHealth) decide(healthy bool, now time.Time) {
	h.Healthy = &healthy
	h.Time = now
}

// A healthWatcher decides whether the allocation is healthy, for a deployment or a migration.
type healthWatcher struct {
	noopHook
	alloc *allocRunner
	timer *time.Timer // fires when a decision may be due; the allocation's lock guards it
}

// update decides the allocation's health if it can, and otherwise sets the timer for when it might.
func (w *healthWatcher) update() {
	a := w.alloc
	if w.timer != nil {
		w.timer.Stop()
	}
	policy := a.assignment.HealthPolicy
	if policy == nil || a.Health.DeploymentID != a.assignment.DeploymentID {
		a.Health = allocHealth{DeploymentID: a.assignment.DeploymentID}
	}
	if policy == nil || a.Health.Healthy != nil || a.stopped() {
		return
	}
	now := time.Now()
	if a.anyTask((*taskRunner).failed) {
		a.Health.decide(false, now)
		return
	}
	if a.Health.Since.IsZero() {
		if !a.SetUp {
			return
		}
		a.Health.Since = now
	}
	deadline := a.Health.Since.Add(policy.Deadline)
	since, problem := a.healthySince(policy.ByChecks)
	healthyAt := since.Add(policy.MinHealthy)
	switch {
	case problem == "" && !now.Before(healthyAt):
		a.Health.decide(true, now)
	case !now.Before(deadline):
		a.Health.decide(false, now)
		problem = cmp.Or(problem, fmt.Sprint("Task not running for min_healthy_time of ", policy.MinHealthy))
		for _, t := range a.tasks {
			if t.blocksPoststop() {
				t.record(event(allocUnhealthy, fmt.Sprintf("%s by healthy_deadline of %v", problem, policy.Deadline)))
			}
		}
	case problem == "" && healthyAt.Before(deadline):
		w.timer = time.AfterFunc(healthyAt.Sub(now), a.refresh)
	default:
		w.timer = time.AfterFunc(deadline.Sub(now), a.refresh)
	}
}

// healthySince returns since when nothing has been wrong with the allocation, or else what is wrong. It needs a.mu.
func (a *allocRunner) healthySince(byChecks bool) (since time.Time, problem string) {
	since = a.Health.Since
	notBefore := func(t time.Time) {
		if t.After(since) {
			since = t
		}
	}
	for _, t := range a.tasks {
		if t.isPoststop() || !t.alive() && t.runsToCompletion() {
			continue
		}
		notBefore(t.StartedAt)
		if !t.serving() {
			return since, fmt.Sprintf("Task %q not running", t.name)
		}
	}
	notBefore(a.consul.since)
	if !a.consul.synced() || a.consul.problem != "" {
		return since, "Services not registered in Consul"
	}
	for _, c := range a.checks {
		if !byChecks || c.Ignored {
			continue
		}
		notBefore(c.passingSince)
		if !c.last.Passed {
			return since, fmt.Sprintf("Check %q not passing", c.Name)
		}
	}
	return since, ""
}
