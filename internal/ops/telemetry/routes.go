package telemetry

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/metric"
	"muster/internal/lib/wait"
)

const (
	// maxScrapes is how many requests may be gathering the metrics at once.
	maxScrapes      = 16
	identifyTimeout = time.Second
)

var agentRead = []acl.Need{acl.AgentRead.On(route.AgentName)}

// Routes returns the Consul API's metrics routes.
func (m *Metrics) Routes() []route.Route {
	return []route.Route{{
		Pattern: "GET /v1/agent/metrics", Doc: "Read the metrics as JSON, or with `?format=prometheus`", Needs: agentRead, Runs: route.OnAgent,
		Handle: func(r *route.Request) (any, error) {
			accept := r.Header.Get("Accept")
			scraper := strings.Contains(accept, "application/openmetrics-text") || strings.Contains(accept, "version=0.0.4")
			form, err := formOf(r, scraper)
			if err != nil {
				return nil, err
			}
			return m.serve(r, audience{form: form, consul: true})
		},
	}, {
		Pattern: "GET /v1/agent/metrics/stream", Doc: "Receive the metrics of each interval as it ends",
		Needs: agentRead, Runs: route.OnAgent, Handle: m.stream,
	}}
}

// nomadRoute returns the Nomad API's metrics route.
func (m *Metrics) nomadRoute() route.Route {
	rt := route.Route{
		Pattern: "GET /v1/metrics", Doc: "Read the metrics as JSON, or with `?format=prometheus`", Runs: route.OnAgent,
		Handle: func(r *route.Request) (any, error) {
			form, err := formOf(r, false)
			if err != nil {
				return nil, err
			}
			if form == asPrometheus && !m.config.Nomad.PrometheusMetrics {
				return nil, wire.Errorf(http.StatusUnsupportedMediaType, "Prometheus is not enabled: set telemetry.prometheus_metrics")
			}
			return m.serve(r, audience{form: form, nomad: true})
		},
	}
	if m.config.HasConsul {
		rt.Needs = []acl.Need{acl.NomadAgentRead.Need()}
		rt.RevealsMore = []acl.Permission{acl.ListJobs}
	} else {
		rt.Public = "Nomad's scrapers have no token; series that name a job or a fault need one"
	}
	return rt
}

func formOf(r *route.Request, scraper bool) (form, error) {
	switch format := r.Query.Get("format"); {
	case format == "prometheus", format == "" && scraper:
		return asPrometheus, nil
	case format == "", format == "json":
		return asJSON, nil
	default:
		return 0, wire.BadRequest("Invalid format %.64q: use json or prometheus", format)
	}
}

func (m *Metrics) serve(r *route.Request, to audience) (any, error) {
	identified := to.consul || m.config.HasConsul || identify(r)
	defer m.scrapes.Add(-1)
	if m.scrapes.Add(1) > maxScrapes {
		return nil, wire.Errorf(http.StatusTooManyRequests, "%d clients are reading the metrics already", maxScrapes)
	}
	began := m.lastInterval()
	readings := m.read(to, began)
	if to.nomad {
		readings = readable(readings, func(need acl.Need) bool { return identified && holds(r, need) })
	}
	readings = m.naming.named(readings, to)
	if to.form == asJSON {
		return summaryOf(readings, began), nil
	}
	own := prometheus.NewRegistry()
	own.MustRegister(scrape(readings))
	families, err := prometheus.Gatherers{m.process, own}.Gather()
	if err != nil {
		m.config.Logger.Debug("some metrics cannot be shown to Prometheus", "error", err)
	}
	return handledBy(r, promhttp.HandlerFor(gathered(families), promhttp.HandlerOpts{})), nil
}

// identify reports whether the caller of the public route is known within identifyTimeout.
// One who is not is shown what needs no token, so that a scrape is answered while the servers are away.
func identify(r *route.Request) bool {
	original := r.Request
	ctx, cancel := context.WithTimeout(r.Context(), identifyTimeout)
	defer cancel()
	r.Request = original.WithContext(ctx)
	err := r.Identify()
	r.Request = original
	return err == nil
}

// holds asks the caller's rules directly, since a public route declares no permissions. What it leaves out is no denial, or each scrape would be one.
func holds(r *route.Request, need acl.Need) bool {
	allowed := r.Caller.Authorizer.Decide(need).Allowed
	if allowed {
		r.Caller.RecordUse(need)
	}
	return allowed
}

// readable leaves out the series of the namespaces whose jobs the caller may not list and,
// unless it may read the agent, Muster's own. It adds a series that says whether it left any out.
func readable(readings []reading, holds func(acl.Need) bool) []reading {
	readsAgent := holds(acl.NomadAgentRead.Need())
	lists := map[string]bool{} // by namespace
	all := len(readings)
	readings = slices.DeleteFunc(readings, func(r reading) bool {
		if strings.HasPrefix(r.Name, "muster.") {
			return !readsAgent
		}
		i := slices.IndexFunc(r.Labels, func(label metric.Label) bool { return label.Name == "namespace" })
		if i < 0 {
			return false
		}
		namespace := r.Labels[i].Value
		if _, asked := lists[namespace]; !asked {
			lists[namespace] = holds(acl.ListJobs.On(namespace))
		}
		return !lists[namespace]
	})
	var notice metric.Set
	notice.Flag("muster.metrics.filtered_by_acls", len(readings) < all)
	return append(readings, reading{Point: notice.Points[0]})
}

func handledBy(r *route.Request, handler http.Handler) route.Stream {
	return func(w http.ResponseWriter) error {
		handler.ServeHTTP(w, r.Request)
		return nil
	}
}

func (m *Metrics) stream(r *route.Request) (any, error) {
	return route.Stream(func(w http.ResponseWriter) error {
		w.Header().Set("Content-Type", "application/json")
		out := &streamWriter{r: r, w: w}
		to := audience{form: asJSON, consul: true}
		_, err := out.Write(nil)
		for err == nil {
			began := time.Now().Truncate(interval)
			if !wait.Sleep(r.Context(), time.Until(began.Add(interval))) {
				return nil
			}
			err = json.NewEncoder(out).Encode(summaryOf(m.naming.named(m.read(to, began), to), began))
		}
		return err
	}), nil
}
