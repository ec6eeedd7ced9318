package telemetry

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"net/http/pprof"
	profiles "runtime/pprof"
	"strconv"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

const maxProfileSeconds = 600

// NomadConfig is what the scheduler API's routes for metrics, log and profiles work with.
type NomadConfig struct {
	Logger hclog.InterceptLogger
	// Monitor is the permission that is needed to follow the log.
	Monitor acl.Need
	// Profiling reports whether profiles may be taken.
	Profiling func() bool
	// CheckTarget refuses a request whose ?node_id or ?server_id is another agent.
	CheckTarget func(*route.Request) error
}

// NomadRoutes returns the scheduler API's routes for metrics, the log and profiles.
func (m *Metrics) NomadRoutes(c NomadConfig) []route.Route {
	monitors := &monitors{logger: c.Logger}
	return []route.Route{m.nomadRoute(), {
		Pattern: "GET /v1/agent/monitor", Doc: "Follow the agent's log (`?log_level`, `?log_json`, `?plain`)", Needs: []acl.Need{c.Monitor}, Runs: route.OnAgent,
		Handle: func(r *route.Request) (any, error) {
			asJSON, badJSON := r.Bool("log_json")
			plain, badPlain := r.Bool("plain")
			if err := cmp.Or(badJSON, badPlain, c.CheckTarget(r)); err != nil {
				return nil, err
			}
			return monitors.follow(r, r.Query.Get("log_level"), asJSON, !plain)
		},
	}, {
		Pattern: "GET /v1/agent/pprof/{profile}", Doc: "Take a Go profile; with ACLs off, only if `enable_debug` is set",
		Needs: []acl.Need{acl.NomadAgentWrite.Need()}, Runs: route.OnAgent, Handle: c.profile,
	}}
}

// frames wraps each write in the JSON of Nomad's streams.
type frames struct{ out io.Writer }

func (f frames) Write(p []byte) (int, error) {
	return len(p), json.NewEncoder(f.out).Encode(struct {
		Data []byte `json:",omitempty"`
	}{p})
}

func (c NomadConfig) profile(r *route.Request) (any, error) {
	name := r.PathValue("profile")
	seconds, err := r.Uint("seconds")
	if err := cmp.Or(err, c.CheckTarget(r)); err != nil {
		return nil, err
	}
	handler := pprof.Handler(name)
	query := r.URL.Query()
	query.Del("seconds")
	switch {
	case !c.Profiling():
		return nil, wire.Errorf(http.StatusForbidden, "Permission denied: profiles need enable_debug")
	case seconds > maxProfileSeconds:
		return nil, wire.BadRequest("Invalid ?seconds: the limit is %d", maxProfileSeconds)
	case name == "cmdline":
		return nil, errCommandLine
	case timed[name] != nil:
		handler = timed[name]
		query.Set("seconds", strconv.FormatUint(max(seconds, 1), 10))
	case profiles.Lookup(name) == nil:
		return nil, wire.NotFound("Pprof profile not found profile: %.64q", name)
	}
	r.URL.RawQuery = query.Encode()
	return handledBy(r, handler), nil
}

var timed = map[string]http.HandlerFunc{"profile": pprof.Profile, "trace": pprof.Trace}
