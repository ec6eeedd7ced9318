// Package telemetry shows an agent's metrics, log and profiles.
package telemetry

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"golang.org/x/sync/singleflight"

	"muster/internal/lib/metric"
	"muster/internal/lib/wait"
)

const (
	// The JSON form shows the last whole interval.
	interval = 10 * time.Second
	retained = time.Minute
	// sourceTimeout is how long the sources have together. It is well within the 10 s that Prometheus gives a scrape.
	sourceTimeout = 4 * time.Second
)

// A Source adds the present values of some series. It returns soon after its context ends.
type Source func(context.Context, *metric.Set)

// Sources are asked at each scrape, and at intervals if metrics are pushed. Any may be nil.
type Sources struct{ Common, Consul, Nomad Source }

// Config is what NewMetrics works with.
type Config struct {
	Settings
	HasConsul bool
	// Nomad is nil on an agent without that API.
	Nomad     *NomadSettings
	NomadName string
	// Leading reports whether the agent is Raft's leader.
	Leading func() bool
	Logger  hclog.Logger
}

// Metrics receives the process's measurements, including those of Raft and gossip, which report to go-metrics' global.
type Metrics struct {
	config   Config
	global   *metrics.Metrics
	recorder *recorder
	naming   *naming
	pusher   *pusher
	process  *prometheus.Registry // the go_ and process_ series
	started  time.Time

	sources    atomic.Pointer[Sources] // nil until the agent has started
	collecting singleflight.Group
	scrapes    atomic.Int64 // see maxScrapes
	// awaitsDogStatsd is set if its address did not resolve when the agent started.
	awaitsDogStatsd bool
}

// NewMetrics returns a Metrics, and installs it as go-metrics' global.
func NewMetrics(c Config) (_ *Metrics, err error) {
	m := &Metrics{config: c, naming: newNaming(c), process: prometheus.NewRegistry(), started: time.Now()}
	m.process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.pusher = &pusher{naming: m.naming, hasNomad: c.Nomad != nil}
	m.recorder = &recorder{retention: cmp.Or(c.PrometheusRetentionTime, retained), forward: m.pusher.push, byKey: map[string]*series{}}
	if c.DogstatsdAddr != "" {
		if err := m.pusher.openDogStatsd(); err != nil {
			if !c.RetryFailedConnection {
				return nil, err
			}
			c.Logger.Warn("metrics cannot be sent yet, and the agent keeps trying", "error", err)
			m.awaitsDogStatsd = true
		}
	}
	if err := m.pusher.openStatsd(); err != nil {
		m.pusher.close()
		return nil, err
	}
	m.global, err = metrics.NewGlobal(&metrics.Config{TimerGranularity: time.Millisecond, FilterDefault: true}, m.recorder)
	return m, err
}

func newNaming(c Config) *naming {
	n := &naming{Settings: c.Settings, hasConsul: c.HasConsul}
	if c.DisableHostname {
		return n
	}
	n.consulHost, _ = os.Hostname()
	n.nomadHost = n.consulHost
	if c.Nomad != nil && c.Nomad.UseNodeName {
		n.nomadHost = c.NomadName
	}
	return n
}

// Use has sources asked from now on.
func (m *Metrics) Use(sources Sources) { m.sources.Store(&sources) }

// Run samples the runtime and takes in the counters and timers each second, until ctx ends.
func (m *Metrics) Run(ctx context.Context) {
	defer m.pusher.close()
	for {
		m.global.EmitRuntimeStats()
		metric.Drain(m.recorder.record)
		m.recorder.expire()
		if !wait.Sleep(ctx, time.Second) {
			return
		}
	}
}

// Push sends the sources' series to statsd, statsite and DogStatsD until ctx ends. Without any of them it returns at once.
func (m *Metrics) Push(ctx context.Context) {
	every := interval
	if m.config.Nomad != nil {
		every = cmp.Or(m.config.Nomad.CollectionInterval, interval)
	}
	for pause := min(every, time.Second); m.pusher.hasTargets() || m.awaitsDogStatsd; pause = every {
		if !wait.Sleep(ctx, pause) {
			return
		}
		if m.awaitsDogStatsd {
			m.awaitsDogStatsd = m.pusher.openDogStatsd() != nil
		}
		m.pusher.pushPoints(m.collect(audience{consul: m.config.HasConsul, nomad: m.config.Nomad != nil}))
	}
}

// collect asks the audience's sources.
func (m *Metrics) collect(to audience) []metric.Point {
	sources := cmp.Or(m.sources.Load(), new(Sources))
	sets := []*metric.Set{m.ask("common", sources.Common)}
	if to.consul {
		sets = append(sets, m.ask("consul", sources.Consul))
	}
	if to.nomad {
		sets = append(sets, m.ask("nomad", sources.Nomad))
	}
	var points []metric.Point
	dropped := 0
	for _, set := range sets {
		points = append(points, set.Points...)
		dropped += set.Dropped
	}
	return append(points, metric.Point{Name: "muster.metrics.dropped_series", Value: float64(dropped)})
}

// ask returns a set that nobody may modify, since callers that come together share it.
func (m *Metrics) ask(key string, source Source) *metric.Set {
	if source == nil {
		return new(metric.Set)
	}
	shared, _, _ := m.collecting.Do(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), sourceTimeout)
		defer cancel()
		set := new(metric.Set)
		source(ctx, set)
		return set, nil
	})
	return shared.(*metric.Set)
}

// read returns all the audience's series, under their own names, with the counters and timings of the interval that began at began.
func (m *Metrics) read(to audience, began time.Time) []reading {
	metric.Drain(m.recorder.record)
	readings := m.recorder.read(began)
	if !m.config.Leading() { // Raft does not withdraw a former leader's gauges
		readings = slices.DeleteFunc(readings, func(r reading) bool {
			return r.Kind == metric.KindGauge && strings.HasPrefix(r.Name, "raft.leader.")
		})
	}
	for _, p := range m.collect(to) {
		readings = append(readings, reading{Point: p})
	}
	return readings
}

// lastInterval returns when the last whole interval began or, in the agent's first, when that one did.
func (m *Metrics) lastInterval() time.Time {
	current := time.Now().Truncate(interval)
	if !m.started.Before(current) {
		return current
	}
	return current.Add(-interval)
}
