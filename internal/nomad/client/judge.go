package client

import (
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"
)

// An allocHealth is an allocation's health as part of one deployment, or of none.
type allocHealth struct {
	DeploymentID string
	Since        time.Time // when the judging began; zero before
	Healthy      *bool     // nil until it is decided
	Time         time.Time
}

// judge decides the allocation's health if it can, and otherwise sets the alarm for when it might. It needs a.mu.
func (a *allocRunner) judge() {
	if a.alarm != nil {
		a.alarm.Stop()
	}
	rules := a.assignment.HealthPolicy
	now := time.Now()
	if rules == nil || a.Health.DeploymentID != a.assignment.DeploymentID {
		a.Health = allocHealth{DeploymentID: a.assignment.DeploymentID}
	}
	if rules == nil || a.Health.Healthy != nil || a.stopped() {
		return
	}
	if a.anyTask((*taskRunner).failed) {
		a.Health.Healthy = new(false)
		a.Health.Time = now
		return
	}
	if a.Health.Since.IsZero() {
		if !a.Admitted {
			return
		}
		a.Health.Since = now
	}
	next := a.Health.Since.Add(rules.Deadline)
	since, fault := a.healthySince(rules.ByChecks)
	switch proven := since.Add(rules.MinHealthy); {
	case fault == "" && !now.Before(proven):
		a.Health.Healthy = new(true)
		a.Health.Time = now
		return
	case !now.Before(next):
		a.Health.Healthy = new(false)
		a.Health.Time = now
		if fault == "" {
			fault = fmt.Sprint("Task not running for min_healthy_time of ", rules.MinHealthy)
		}
		for _, t := range a.tasks {
			if t.blocksPoststop() {
				t.record(event(allocUnhealthy, fmt.Sprintf("%s by healthy_deadline of %v", fault, rules.Deadline)))
			}
		}
		return
	case fault == "" && proven.Before(next):
		next = proven
	}
	a.alarm = time.AfterFunc(next.Sub(now), func() { a.update(func() {}) })
}

// healthySince returns since when nothing has been wrong with the allocation, or else what is wrong.
func (a *allocRunner) healthySince(byChecks bool) (since time.Time, fault string) {
	since = a.Health.Since
	later := func(t time.Time) {
		if t.After(since) {
			since = t
		}
	}
	for _, t := range a.tasks {
		if t.lifecycle == api.TaskLifecycleHookPoststop || !t.alive() && t.runsToCompletion() {
			continue
		}
		later(t.StartedAt)
		if !t.serving() {
			return since, fmt.Sprintf("Task %q not running", t.name)
		}
	}
	later(a.listing.since)
	if !a.listed() || a.listing.trouble != "" {
		return since, "Services not registered in Consul"
	}
	for _, c := range a.checks {
		if !byChecks || c.Ignored {
			continue
		}
		later(c.passingSince)
		if !c.last.Passed {
			return since, fmt.Sprintf("Check %q not passing", c.Name)
		}
	}
	return since, ""
}
