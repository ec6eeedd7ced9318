package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
)

const callTimeout = 10 * time.Second

// An agent is the HTTP API of the local agent.
type agent struct{ client client.Client }

func newAgent(config api.Config) agent {
	if transport, ok := config.HttpClient.Transport.(*http.Transport); ok {
		transport = transport.Clone()
		transport.MaxIdleConnsPerHost = maxAuthorizing // or a burst would open a connection for each question
		web := *config.HttpClient
		web.Transport = transport
		config.HttpClient = &web
	}
	return agent{client.ForConsul(&config)}
}

// A request is one call of the agent's API. Every call that the proxy makes is safe to repeat, though a refusal may then be recorded twice.
type request struct {
	method, path string
	query        url.Values
	body         any
	cacheControl string
}

// call decodes the answer into out, unless that is nil. Any status but 200 is an api.StatusError.
func (a agent) call(ctx context.Context, r request, out any) (http.Header, error) {
	header := http.Header{"Idempotency-Key": nil} // net/http then tries again if a kept connection turns out to be closed
	if r.cacheControl != "" {
		header.Set("Cache-Control", r.cacheControl)
	}
	reply, err := a.client.Send(ctx, client.Request{Method: r.method, Path: client.EscapePath(r.path), Query: r.query, Header: header, JSON: r.body})
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("reach the agent: %w", failed.Err)
	}
	if err != nil {
		return reply.Header, err
	}
	if err := reply.Err(); err != nil || out == nil {
		return reply.Header, err
	}
	return reply.Header, json.Unmarshal(reply.Body, out)
}

// callWithTimeout is call for a request that is not a blocking query.
func (a agent) callWithTimeout(ctx context.Context, r request, out any) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return a.call(ctx, r, out)
}

// A grant is a permission, and a rule that gives it.
type grant struct{ permission, rule string }

// hiddenNote says how to see what ACLs may have kept out of a list, or is empty
// if they kept nothing out. grants are what the list needs.
func (a agent) hiddenNote(header http.Header, grants ...grant) string {
	missing := header.Get("X-Muster-Missing-Permission")
	note := "ACLs hide entries from the proxy's token"
	switch {
	case header.Get("X-Consul-Results-Filtered-By-ACLs") == "true":
	case a.client.Token == "" && header.Get("X-Consul-Default-ACL-Policy") == "deny":
		note = "the proxy has no token, and ACLs deny by default; set CONSUL_HTTP_TOKEN_FILE"
	default:
		return ""
	}
	if missing != "" {
		note += "; missing permission: " + missing
	}
	note += "; to allow:"
	for _, g := range grants {
		if missing == "" || strings.Contains(missing, g.permission) {
			note += " " + g.rule
		}
	}
	if decision := header.Get("X-Muster-Decision"); decision != "" {
		note += "; decision: " + decision
	}
	return note
}
