// Package telemetry shows an agent's metrics, log and profiles.
package telemetry

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
	sink "github.com/hashicorp/go-metrics/compat/prometheus"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// The JSON form shows the last whole interval.
const (
	interval = 10 * time.Second
	retained = time.Minute
)

// Settings are the telemetry block: what metrics are called, and where they go.
type Settings struct {
	MetricsPrefix   string `key:"metrics_prefix"`
	DisableHostname bool   `key:"disable_hostname"`
	// PrometheusRetentionTime is how long a metric that is not updated stays in that form; a minute if zero.
	PrometheusRetentionTime time.Duration `key:"prometheus_retention_time"`
	StatsdAddress           string        `key:"statsd_address"`
	StatsiteAddress         string        `key:"statsite_address"`
	PrefixFilter            []string      `key:"prefix_filter"` // each starts with + or -
	FilterDefault           bool          `key:"filter_default"`
}

// DefaultSettings are Consul's.
var DefaultSettings = Settings{MetricsPrefix: "consul", FilterDefault: true}

// prefixes returns the entries of PrefixFilter that have that sign, without it.
func (s Settings) prefixes(sign string) (prefixes []string) {
	for _, filter := range s.PrefixFilter {
		if prefix, found := strings.CutPrefix(filter, sign); found {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// Metrics receives the process's measurements, including those of Raft and gossip, which report to go-metrics' global.
type Metrics struct {
	source     *metrics.Metrics
	memory     *metrics.InmemSink
	samples    *samples
	prometheus http.Handler
}

// NewMetrics returns a Metrics, and installs it as go-metrics' global.
func NewMetrics(config Settings) (*Metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	scraped, err := sink.NewPrometheusSinkFrom(sink.PrometheusOpts{Expiration: cmp.Or(config.PrometheusRetentionTime, retained), Registerer: registry})
	if err != nil {
		return nil, err
	}
	m := &Metrics{memory: metrics.NewInmemSink(interval, retained), prometheus: promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})}
	m.samples = &samples{MetricSink: metrics.FanoutSink{m.memory, scraped}, retention: cmp.Or(config.PrometheusRetentionTime, retained), byKey: map[string]*series{}}
	registry.MustRegister(m.samples)
	sinks := metrics.FanoutSink{m.samples}
	for scheme, address := range map[string]string{"statsd": config.StatsdAddress, "statsite": config.StatsiteAddress} {
		if address != "" {
			remote, err := metrics.NewMetricSinkFromURL(scheme + "://" + address)
			if err != nil {
				return nil, fmt.Errorf("telemetry.%s_address: %w", scheme, err)
			}
			sinks = append(sinks, remote)
		}
	}
	host, _ := os.Hostname()
	m.source, err = metrics.NewGlobal(&metrics.Config{
		ServiceName: config.MetricsPrefix, HostName: host, EnableHostname: !config.DisableHostname, TimerGranularity: time.Millisecond,
		AllowedPrefixes: config.prefixes("+"), BlockedPrefixes: config.prefixes("-"), FilterDefault: config.FilterDefault,
	}, sinks)
	return m, err
}

// Run samples the runtime, and calls sample for the agent's own gauges, until ctx ends.
func (m *Metrics) Run(ctx context.Context, sample func()) {
	defer m.source.Shutdown()
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		m.source.EmitRuntimeStats()
		sample()
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

var agentRead = []acl.Need{acl.AgentRead.On(route.AgentName)}

// Routes returns the metrics routes.
func (m *Metrics) Routes() []route.Route {
	return []route.Route{{
		Pattern: "GET /v1/agent/metrics", Doc: "Read the metrics as JSON, or with `?format=prometheus`",
		Needs: agentRead, Runs: route.OnAgent, Handle: m.serve,
	}, {
		Pattern: "GET /v1/agent/metrics/stream", Doc: "Receive the metrics of each interval as it ends",
		Needs: agentRead, Runs: route.OnAgent, Handle: m.stream,
	}}
}

func (m *Metrics) serve(r *route.Request) (any, error) {
	accept := r.Header.Get("Accept")
	scraper := strings.Contains(accept, "application/openmetrics-text") || strings.Contains(accept, "version=0.0.4")
	switch format := r.Query.Get("format"); {
	case format == "prometheus", format == "" && scraper:
		return handledBy(r, m.prometheus), nil
	case format == "", format == "json":
		return m.display()
	default:
		return nil, wire.BadRequest("Invalid format %.64q: use json or prometheus", format)
	}
}

func (m *Metrics) display() (any, error) {
	displayed, err := m.memory.DisplayMetrics(nil, nil)
	return m.samples.withTimings(displayed), err
}

func handledBy(r *route.Request, handler http.Handler) route.Stream {
	return func(w http.ResponseWriter) error {
		handler.ServeHTTP(w, r.Request)
		return nil
	}
}

// A timingsEncoder adds the timings to each interval that the library's sink streams.
type timingsEncoder struct {
	samples *samples
	out     *json.Encoder
}

func (c timingsEncoder) Encode(displayed any) error {
	return c.out.Encode(c.samples.withTimings(displayed))
}

func (m *Metrics) stream(r *route.Request) (any, error) {
	return route.Stream(func(w http.ResponseWriter) error {
		w.Header().Set("Content-Type", "application/json")
		out := &streamWriter{r: r, w: w}
		if _, err := out.Write(nil); err != nil {
			return err
		}
		m.memory.Stream(r.Context(), timingsEncoder{m.samples, json.NewEncoder(out)})
		return out.err
	}), nil
}
