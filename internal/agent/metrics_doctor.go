package agent

import (
	"context"
	"time"

	"muster/internal/auth/doctor"
	"muster/internal/lib/metric"
)

const (
	// findingsLast is how long the doctor's findings serve scrapes, since some of its checks call other servers or read every job.
	findingsLast    = 10 * time.Second
	findingsTimeout = time.Second
)

// findingCounts counts what the doctor finds on this agent and, on the leader, in the cluster as a whole.
// It is not safe for concurrent use.
type findingCounts struct {
	service *doctor.Service

	findings []doctor.Finding
	at       time.Time
	leading  bool
}

func (f *findingCounts) metrics(ctx context.Context, set *metric.Set, leading bool) {
	if time.Since(f.at) > findingsLast || leading != f.leading {
		f.findings = f.examine(ctx, leading)
		f.at = time.Now()
		f.leading = leading
	}
	counts := map[doctor.Check]float64{}
	for _, finding := range f.findings {
		counts[finding.Check]++
	}
	for _, check := range doctor.Checks {
		set.Gauge("muster.doctor.findings", counts[check], metric.Labels("check", string(check))...)
	}
}

func (f *findingCounts) examine(ctx context.Context, leading bool) []doctor.Finding {
	own, cancel := context.WithTimeout(ctx, findingsTimeout)
	defer cancel()
	report := doctor.Report{Agent: f.service.Self, Outcome: doctor.Examine(f.service.Facts(own))}
	if !leading {
		return report.Findings
	}
	return doctor.Diagnose(doctor.Survey{Reports: []doctor.Report{report}, Cluster: new(f.service.Cluster(ctx))}).Findings
}
