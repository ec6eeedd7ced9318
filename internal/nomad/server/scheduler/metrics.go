package scheduler

import (
	"sync/atomic"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/lib/metric"
)

var (
	submitTimer   = metric.Timer{Name: "nomad.nomad.plan.submit"}
	plansInFlight atomic.Int64
)

// PlansInFlight returns how many plans are waiting for Raft. Each answers one evaluation.
func PlansInFlight() int { return int(plansInFlight.Load()) }

// startSubmit counts a plan as in flight until done is called.
func startSubmit() (done func()) {
	began := time.Now()
	plansInFlight.Add(1)
	return func() {
		plansInFlight.Add(-1)
		submitTimer.Since(began)
	}
}

func measurePlanning(jobType string, began time.Time) {
	if jobType != "" { // the evaluation of a purged job may have none
		metrics.MeasureSince([]string{"nomad", "nomad", "worker", "invoke_scheduler", jobType}, began)
	}
}
