package proxy

import (
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// maxSeries is how many combinations of labels a proxy counts apart. Further sources and destinations are counted as "other".
const maxSeries = 10_000

// metrics are a proxy's counters for Prometheus.
type metrics struct {
	handler               http.Handler
	requests, connections *prometheus.CounterVec
	durations             *prometheus.HistogramVec

	mu     sync.Mutex
	series map[seriesKey]series
}

type seriesKey struct {
	direction           direction
	source, destination string
	status              int // 0 for a connection
	step                step
}

type series struct {
	count    prometheus.Counter
	duration prometheus.Observer // nil for a connection
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	ends := []string{"direction", "source", "destination"}
	m := &metrics{
		handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}), series: map[seriesKey]series{},
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "muster_proxy_requests_total", Help: "HTTP requests that have ended. error is the step that failed in this proxy, if one did.",
		}, slices.Concat(ends, []string{"status", "error"})),
		connections: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "muster_proxy_connections_total", Help: "TCP connections that have ended. error is the step that failed in this proxy, if one did.",
		}, slices.Concat(ends, []string{"error"})),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "muster_proxy_request_duration_seconds", Help: "The time from a request's headers to the end of its response.",
			Buckets: slices.Concat([]float64{.0005, .001, .0025}, prometheus.DefBuckets),
		}, ends),
	}
	registry.MustRegister(m.requests, m.connections, m.durations)
	return m
}

func (m *metrics) count(v *visit) {
	s := m.seriesOf(seriesKey{v.direction, v.source, v.destination, v.status, v.step})
	s.count.Inc()
	if s.duration != nil {
		s.duration.Observe(time.Since(v.began).Seconds())
	}
}

func (m *metrics) seriesOf(key seriesKey) series {
	m.mu.Lock()
	defer m.mu.Unlock()
	s, known := m.series[key]
	if !known && len(m.series) >= maxSeries {
		key.source = "other"
		key.destination = "other"
		s, known = m.series[key]
	}
	if known {
		return s
	}
	labels := []string{string(key.direction), strings.ToValidUTF8(key.source, "?"), strings.ToValidUTF8(key.destination, "?")}
	failed := string(key.step)
	if key.status == 0 {
		s.count = m.connections.WithLabelValues(append(labels, failed)...)
	} else {
		s.duration = m.durations.WithLabelValues(labels...)
		s.count = m.requests.WithLabelValues(append(labels, strconv.Itoa(key.status), failed)...)
	}
	m.series[key] = s
	return s
}

// serveMetrics serves /metrics on a connection.
func (p *Proxy) serveMetrics(conn net.Conn) {
	allowed, uncount := p.countOutbound()
	defer uncount()
	if !allowed {
		return
	}
	p.serveHTTP(&httpConn{Conn: conn, set: &p.private, handle: func(latest *plan, x *exchange) bool {
		if latest.metrics == nil || x.path != "/metrics" || x.r.ContentLength != 0 {
			x.answer(http.StatusNotFound, stepRoute, "This port serves GET /metrics.")
		} else {
			latest.metrics.handler.ServeHTTP(x.w, x.r)
		}
		return true
	}}, defaultHeadersKB<<10)
}
