package client

import (
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"
)

// A verdict is an allocation's health as part of one deployment, or of none.
type verdict struct {
	DeploymentID string
	Since        time.Time // when the judging began; zero before
	Healthy      *bool     // nil until it is decided
	Time         time.Time
}

// judge decides the allocation's health if it can, and otherwise sets the alarm for when it might. It needs a.mu.
func (a *allocation) judge() {
	if a.alarm != nil {
		a.alarm.Stop()
	}
	rules, now := a.want.Judge, time.Now()
	if rules == nil || a.Verdict.DeploymentID != a.want.DeploymentID {
		a.Verdict = verdict{DeploymentID: a.want.DeploymentID}
	}
	if rules == nil || a.Verdict.Healthy != nil || a.stopped() {
		return
	}
	if a.any((*task).failed) {
		a.Verdict.Healthy, a.Verdict.Time = new(false), now
		return
	}
	if a.Verdict.Since.IsZero() {
		if !a.Admitted {
			return
		}
		a.Verdict.Since = now
	}
	next := a.Verdict.Since.Add(rules.Deadline)
	since, fault := a.soundSince(rules.ByChecks)
	switch proven := since.Add(rules.MinHealthy); {
	case fault == "" && !now.Before(proven):
		a.Verdict.Healthy, a.Verdict.Time = new(true), now
		return
	case !now.Before(next):
		a.Verdict.Healthy, a.Verdict.Time = new(false), now
		if fault == "" {
			fault = fmt.Sprint("Task not running for min_healthy_time of ", rules.MinHealthy)
		}
		for _, t := range a.tasks {
			if t.beforeStop() {
				t.record(event(allocUnhealthy, fmt.Sprintf("%s by healthy_deadline of %v", fault, rules.Deadline)))
			}
		}
		return
	case fault == "" && proven.Before(next):
		next = proven
	}
	a.alarm = time.AfterFunc(next.Sub(now), func() { a.update(func() {}) })
}

// soundSince returns since when nothing has been wrong with the allocation, or else what is wrong.
func (a *allocation) soundSince(byChecks bool) (since time.Time, fault string) {
	since = a.Verdict.Since
	later := func(t time.Time) {
		if t.After(since) {
			since = t
		}
	}
	for _, t := range a.tasks {
		if t.hook == api.TaskLifecycleHookPoststop || !t.alive() && t.meantToEnd() {
			continue
		}
		if later(t.StartedAt); !t.serving() {
			return since, fmt.Sprintf("Task %q not running", t.name)
		}
	}
	if later(a.listing.since); !a.listed() || a.listing.trouble != "" {
		return since, "Services not registered in Consul"
	}
	for _, c := range a.checks {
		if !byChecks || c.Ignored {
			continue
		}
		if later(c.passingSince); !c.last.Passed {
			return since, fmt.Sprintf("Check %q not passing", c.Name)
		}
	}
	return since, ""
}
