package route

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// askTimeout is how long another server has to answer.
const askTimeout = 3 * time.Second

// A ServerReply is one server's answer to AskServers.
type ServerReply[T any] struct {
	Value T
	Err   error
}

// AskServers reads a route that runs OnEveryAgent from the other servers, with the caller's token
// and ?local. A client agent, whose server is nil, has one server do that, and so gets one reply.
// The servers' warnings go on to the caller.
func AskServers[T any](r *Request, servers *link.Link, server *cluster.Server, path string, query url.Values) []ServerReply[T] {
	asked := url.Values{}
	maps.Copy(asked, query)
	targets := []cluster.Target{{Any: true}}
	timeout := 2 * askTimeout
	if server != nil {
		asked.Set("local", "")
		targets = otherServers(server)
		timeout = askTimeout
	}
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	replies := make([]ServerReply[T], len(targets))
	headers := make([]http.Header, len(targets))
	var calls sync.WaitGroup
	for i, target := range targets {
		call := r.WithToken(link.Call{Method: http.MethodGet, Path: path + "?" + asked.Encode(), Target: target})
		calls.Go(func() { headers[i], replies[i].Err = servers.Call(ctx, call, &replies[i].Value) })
	}
	calls.Wait()
	for _, header := range headers {
		for _, warning := range header.Values(wire.WarningHeader) {
			r.Warn(warning)
		}
	}
	return replies
}

func otherServers(server *cluster.Server) (targets []cluster.Target) {
	for _, peer := range server.Peers() {
		if peer.ID != server.ID() {
			targets = append(targets, cluster.Target{Address: peer.Address})
		}
	}
	return targets
}
