package template

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	"muster/internal/nomad/client/consul"
)

// keepAnswering cuts a list of datacenters down to those whose leader answers. The
// result has no index, since nothing announces a change to it, and so it is polled.
func (s *Set) keepAnswering(ctx context.Context, listed answer) answer {
	failed := func(err error) answer {
		return answer{Reply: consul.Reply{Status: http.StatusInternalServerError}, err: err}
	}
	var all, answering []string
	if err := json.Unmarshal(listed.Body, &all); err != nil {
		return failed(err)
	}
	for _, name := range all {
		reply, err := s.Consul(ctx, http.MethodGet, "/v1/catalog/services?consistent&dc="+url.QueryEscape(name), nil)
		if err != nil { // the node's own agent is away, which says nothing of that datacenter
			return failed(err)
		}
		if reply.Status == http.StatusOK {
			answering = append(answering, name)
		}
	}
	body, err := json.Marshal(answering)
	if err != nil {
		return failed(err)
	}
	return answer{Reply: consul.Reply{Status: http.StatusOK, Body: body}}
}
