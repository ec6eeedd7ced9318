package route

import (
	"net/http"
	"sync/atomic"
	"time"

	"muster/internal/api/wire"
	"muster/internal/lib/metric"
)

// Monitors counts the clients that follow the process's log, whose level the logger's own does not show.
var Monitors atomic.Int64

// A request that needs a server counts as the RPC that Consul or Nomad would make for it.
var (
	clientRPCs       = metric.Counter{Name: "consul.client.rpc"}
	failedClientRPCs = metric.Counter{Name: "consul.client.rpc.failed"}
	crossDCRPCs      = metric.Counter{Name: "consul.rpc.cross-dc"}

	consulRPCs = serverRPCs{
		requests: metric.Counter{Name: "consul.rpc.request"},
		queries:  metric.Counter{Name: "consul.rpc.query"},
		errors:   metric.Counter{Name: "consul.rpc.request_error"},
	}
	nomadRPCs = serverRPCs{
		requests: metric.Counter{Name: "nomad.nomad.rpc.request"},
		queries:  metric.Counter{Name: "nomad.nomad.rpc.query"},
		errors:   metric.Counter{Name: "nomad.nomad.rpc.request_error"},
	}
)

type serverRPCs struct{ requests, queries, errors metric.Counter }

// routeTimers time one route.
type routeTimers struct {
	all metric.Timer
	// operation has a name if Config.TimerName gave it one.
	operation metric.Timer
}

func (router *Router) nameTimers(e *entry) {
	e.timers.all.Name = "api.http"
	e.timers.all.Labels = metric.Labels("method", e.method, "path", e.path)
	if router.config.TimerName != nil {
		e.timers.operation.Name = router.config.TimerName(e.Pattern)
	}
}

// A destination is where a request was answered.
type destination uint8

const (
	here destination = iota
	anotherServer
	anotherDatacenter
)

// measure records a request that has been answered. refusal is the status of its error, or 0. It takes no lock and does not allocate.
func measure(r *Request, at destination, took time.Duration, refusal int) {
	timers := &r.route.timers
	timers.all.Observe(took)
	if r.route.Runs.isLocal() {
		return
	}
	served := &nomadRPCs
	if r.API() == wire.Consul {
		served = &consulRPCs
		countClientRPC(r, at, refusal)
	}
	if at != here || r.router.config.Server == nil || refusal == http.StatusMisdirectedRequest {
		return
	}
	served.requests.Add()
	if r.Method == http.MethodGet {
		served.queries.Add()
	}
	if failed(r, refusal) {
		served.errors.Add()
	} else if refusal == 0 && timers.operation.Name != "" {
		timers.operation.Observe(took)
	}
}

func countClientRPC(r *Request, at destination, refusal int) {
	if at == anotherDatacenter && r.router.config.Server != nil {
		crossDCRPCs.Add()
	}
	if r.sender != nil {
		return
	}
	clientRPCs.Add()
	if failed(r, refusal) {
		failedClientRPCs.Add()
	}
}

// failed reports whether the status shows a fault of the cluster. A denial, a bad request and a caller that has gone are not.
func failed(r *Request, refusal int) bool {
	return refusal >= http.StatusInternalServerError && r.Context().Err() == nil
}
