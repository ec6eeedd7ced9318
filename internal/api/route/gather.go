package route

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"

	"muster/internal/cluster"
)

const gatherTime = 3 * time.Second // that another server has to answer

// A Part is one server's answer to Gather.
type Part[T any] struct {
	Value T
	Err   error
}

// Gather reads a route that is Local and AnyServer from the other servers, with the caller's token
// and ?local. A client agent, whose server is nil, has one server do that, and so gets one part.
// The servers' warnings go on to the caller.
func Gather[T any](r *Request, link *Link, server *cluster.Server, path string, query url.Values) []Part[T] {
	targets, patience, asked := []cluster.Target{{Any: true}}, 2*gatherTime, url.Values{}
	maps.Copy(asked, query)
	if server != nil {
		targets, patience = nil, gatherTime
		asked.Set("local", "")
		for _, peer := range server.Peers() {
			if peer.ID != server.ID() {
				targets = append(targets, cluster.Target{Address: peer.Address})
			}
		}
	}
	ctx, cancel := context.WithTimeout(r.Context(), patience)
	defer cancel()
	parts, headers := make([]Part[T], len(targets)), make([]http.Header, len(targets))
	var calls sync.WaitGroup
	for i, target := range targets {
		call := r.Onward(Call{Method: http.MethodGet, Path: path + "?" + asked.Encode(), Target: target})
		calls.Go(func() { headers[i], parts[i].Err = link.Call(ctx, call, &parts[i].Value) })
	}
	calls.Wait()
	for _, header := range headers {
		for _, warning := range header.Values(WarningHeader) {
			r.Warn(warning)
		}
	}
	return parts
}
