package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/route"
	"muster/internal/api/wire"
)

const (
	monitorBacklog = 1024 // lines; a reader that falls further behind misses some, and is told
	maxMonitors    = 64
	writeTimeout   = time.Minute
)

// A streamWriter writes a streamed reply, for as long as the client's token is authorised.
type streamWriter struct {
	r   *route.Request
	w   http.ResponseWriter
	err error
}

func (f *streamWriter) Write(p []byte) (n int, err error) {
	control := http.NewResponseController(f.w)
	f.err = f.r.Reauthorize()
	if f.err == nil {
		_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
		n, f.err = f.w.Write(p)
	}
	if f.err == nil {
		f.err = control.Flush()
	}
	return n, f.err
}

// A backlog takes log lines without ever blocking the logger.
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
	m := &monitors{logger: logger}
	return []route.Route{{
		Pattern: "GET /v1/agent/monitor", Doc: "Follow the agent's log (`?loglevel`, `?logjson`)",
		Needs: agentRead, Runs: route.OnAgent,
		Handle: func(r *route.Request) (any, error) {
			asJSON, err := r.Bool("logjson")
			if err != nil {
				return nil, err
			}
			return m.follow(r, r.Query.Get("loglevel"), asJSON, false)
		},
	}}
}

// monitors counts the clients of one API that follow a log.
type monitors struct {
	logger hclog.InterceptLogger
	count  atomic.Int64
}

func (m *monitors) follow(r *route.Request, levelName string, asJSON, framed bool) (any, error) {
	level := ParseLevel(cmp.Or(levelName, "info"))
	switch {
	case level == hclog.NoLevel:
		return nil, wire.BadRequest("Unknown log level %.64q: use trace, debug, info, warn or error", levelName)
	case m.count.Load() >= maxMonitors:
		return nil, wire.Errorf(http.StatusTooManyRequests, "%d clients are following the log already", maxMonitors)
	}
	return route.Stream(func(w http.ResponseWriter) error {
		m.count.Add(1)
		defer m.count.Add(-1)
		route.Monitors.Add(1)
		defer route.Monitors.Add(-1)
		b := &backlog{lines: make(chan []byte, monitorBacklog)}
		sink := hclog.NewSinkAdapter(&hclog.LoggerOptions{Level: level, JSONFormat: asJSON, Output: b})
		m.logger.RegisterSink(sink)
		defer m.logger.DeregisterSink(sink)
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		var out io.Writer = &streamWriter{r: r, w: w}
		if framed {
			w.Header().Set("Content-Type", "application/json")
			out = frames{out}
		}
		return b.copyTo(r.Context(), out, sink)
	}), nil
}

func (b *backlog) copyTo(ctx context.Context, out io.Writer, sink hclog.SinkAdapter) error {
	for line := []byte(nil); ; { // the first, empty write sends the headers
		if _, err := out.Write(line); err != nil {
			return err
		}
		if len(b.lines) == 0 {
			n := b.dropped.Swap(0)
			if n > 0 {
				sink.Accept("agent", hclog.Error, fmt.Sprintf("the monitor fell behind and missed %d lines", n))
			}
		}
		select {
		case line = <-b.lines:
		case <-ctx.Done():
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
