package check

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"muster/internal/consul/catalog"
	"muster/internal/lib/stall"
	"muster/internal/lib/wait"
)

const (
	networkTimeout = 10 * time.Second
	scriptTimeout  = 30 * time.Second
	// maxStagger bounds the random pause before the first probe. It spreads the
	// probes of an agent that starts, and is how long a new check may stay unknown.
	maxStagger = 5 * time.Second
)

// Polling is what Poll needs besides the definition.
type Polling struct {
	OutputSize int          // the most that a probe reads
	Clock      *stall.Clock // a probe that fails across a stall of the agent is repeated
	Failing    bool         // the check had reached its threshold for critical before this Poll
	// ExposedAt may be set for a check that has an ExposedPath. It returns the address at which a proxy now serves that, or "".
	ExposedAt func() string
}

// Poll probes a normalized check that has an Interval until ctx ends,
// and reports each result that its thresholds let through.
// The interval runs from the end of one probe to the next.
func (d *Definition) Poll(ctx context.Context, p Polling, report func(Result)) {
	var streak streak
	if p.Failing {
		streak.failures = max(d.FailuresBeforeWarning, d.FailuresBeforeCritical)
	}
	pause := rand.N(min(d.Interval, maxStagger))
	for wait.Sleep(ctx, pause) {
		pause = d.Interval
		lost := p.Clock.Lost()
		target := d
		if p.ExposedAt != nil {
			target = d.at(p.ExposedAt())
		}
		result := target.probe(ctx, p.OutputSize)
		if result.Status == catalog.Critical && p.Clock.Lost() != lost {
			result = target.probe(ctx, p.OutputSize)
		}
		result, counts := streak.add(d, result)
		if counts && ctx.Err() == nil {
			report(result)
		}
	}
}

func (d *Definition) probe(ctx context.Context, outputSize int) Result {
	timeout := cmp.Or(d.Timeout, networkTimeout)
	if d.RunsProgram() {
		timeout = cmp.Or(d.Timeout, scriptTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch d.Type() {
	case HTTP:
		return d.probeHTTP(ctx, outputSize)
	case TCP:
		return d.probeTCP(ctx)
	case UDP:
		return d.probeUDP(ctx)
	case GRPC:
		return d.probeGRPC(ctx)
	case H2Ping:
		return d.probeH2(ctx)
	case Docker:
		return d.runInContainer(ctx, outputSize)
	}
	return d.runScript(ctx, outputSize)
}

// A streak counts the successes or the failures in a row. A warning counts as a success.
type streak struct{ successes, failures int }

// add counts a result, and returns it with the status that d's thresholds give. It returns false if the status must not change yet.
func (s *streak) add(d *Definition, result Result) (Result, bool) {
	if result.Status != catalog.Critical {
		*s = streak{successes: s.successes + 1}
		return result, s.successes >= d.SuccessBeforePassing
	}
	*s = streak{failures: s.failures + 1}
	if s.failures < d.FailuresBeforeCritical {
		result.Status = catalog.Warning
	}
	return result, s.failures >= d.FailuresBeforeWarning
}
