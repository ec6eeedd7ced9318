package telemetry

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/route"
)

const (
	monitorBacklog = 1024 // lines; a reader that falls further behind misses some, and is told
	maxMonitors    = 64
	writeTimeout   = time.Minute
)

// A feed writes to a client that keeps listening, for as long as its token is good.
type feed struct {
	r   *route.Request
	w   http.ResponseWriter
	err error
}

func (f *feed) Write(p []byte) (n int, err error) {
	control := http.NewResponseController(f.w)
	if f.err = f.r.Readmit(); f.err == nil {
		_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
		n, f.err = f.w.Write(p)
	}
	if f.err == nil {
		f.err = control.Flush()
	}
	return n, f.err
}

// A backlog takes log lines without ever holding up the logger.
type backlog struct {
	lines   chan []byte
	dropped atomic.Int64
}

func (b *backlog) Write(line []byte) (int, error) {
	select {
	case b.lines <- slices.Clone(line):
	default:
		b.dropped.Add(1)
	}
	return len(line), nil
}

// MonitorRoutes returns the route that streams what logger receives.
func MonitorRoutes(logger hclog.InterceptLogger) []route.Route {
	var monitors atomic.Int64
	return []route.Route{{
		Pattern: "GET /v1/agent/monitor", Doc: "Follow the agent's log (`?loglevel`, `?logjson`)",
		Needs: agentRead, Local: true,
		Handle: func(r *route.Request) (any, error) {
			name := cmp.Or(r.Query.Get("loglevel"), "info")
			level := ParseLevel(name)
			asJSON, err := r.Bool("logjson")
			switch {
			case level == hclog.NoLevel:
				return nil, route.BadRequest("Unknown log level %.64q: use trace, debug, info, warn or error", name)
			case monitors.Load() >= maxMonitors:
				return nil, route.Errorf(http.StatusTooManyRequests, "%d clients are following the log already", maxMonitors)
			}
			return route.Stream(func(w http.ResponseWriter) error {
				monitors.Add(1)
				defer monitors.Add(-1)
				b := &backlog{lines: make(chan []byte, monitorBacklog)}
				sink := hclog.NewSinkAdapter(&hclog.LoggerOptions{Level: level, JSONFormat: asJSON, Output: b})
				logger.RegisterSink(sink)
				defer logger.DeregisterSink(sink)
				w.Header().Set("Content-Type", "text/plain; charset=utf-8")
				return b.copyTo(&feed{r: r, w: w}, sink)
			}), err
		},
	}}
}

func (b *backlog) copyTo(out *feed, sink hclog.SinkAdapter) error {
	for line := []byte(nil); ; { // the first, empty write sends the headers
		if _, err := out.Write(line); err != nil {
			return err
		}
		if len(b.lines) == 0 {
			if n := b.dropped.Swap(0); n > 0 {
				sink.Accept("agent", hclog.Error, fmt.Sprintf("the monitor fell behind and missed %d lines", n))
			}
		}
		select {
		case line = <-b.lines:
		case <-out.r.Context().Done():
			return nil
		}
	}
}

// ParseLevel reads a log level, or returns hclog.NoLevel.
func ParseLevel(name string) hclog.Level {
	if name == "err" || name == "ERR" {
		return hclog.Error
	}
	return hclog.LevelFromString(name)
}
