package decisions

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/oklog/ulid/v2"

	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/cluster"
)

const (
	reportPath    = "/v1/muster/node/decisions"
	flushInterval = 250 * time.Millisecond
	// JSON may spell one byte in six.
	maxReportBody = 8 * maxOutboxBytes
)

// NodeRoutes returns the route by which a server takes client agents' records.
func (l *Log) NodeRoutes() []route.Route {
	return []route.Route{{
		Pattern: "PUT " + reportPath, Doc: "Hand a server the calling agent's latest decisions", For: route.Nodes, Runs: route.OnAnyServer, MaxBody: maxReportBody,
		Handle: func(r *route.Request) (any, error) {
			var records []Record
			err := r.Decode(&records)
			for i := 0; err == nil && i < len(records); i++ {
				bytes := records[i].trim()
				l.records.add(records[i], bytes)
			}
			return nil, err
		},
	}}
}

// SendToServers sends a client agent's records to the servers until ctx ends.
func (l *Log) SendToServers(ctx context.Context, servers *link.Link) {
	for ticks := time.Tick(flushInterval); ; {
		select {
		case <-ticks:
			l.flush(ctx, servers)
		case <-ctx.Done():
			return
		}
	}
}

// mayBeUnsent reports whether a decision is so new that a client agent may not have sent it to a server yet.
func mayBeUnsent(id string) bool {
	made, err := ulid.Parse(id)
	return err == nil && time.Since(made.Timestamp()).Abs() <= 4*flushInterval
}

func (l *Log) flush(ctx context.Context, servers *link.Link) {
	records := l.outbox.records("", true)
	if len(records) == 0 {
		return
	}
	call := link.Call{Method: http.MethodPut, Path: reportPath, Body: records, Token: guard.AnonymousSecret, Target: cluster.Target{Any: true}}
	if _, err := servers.Call(ctx, call, nil); err != nil && !errors.Is(err, cluster.ErrUnsure) {
		for _, record := range records {
			bytes := record.trim()
			l.outbox.add(record, bytes)
		}
	}
}
