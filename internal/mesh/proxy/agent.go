package proxy

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

const (
	maxReply    = 64 << 20
	maxRefusal  = 16 << 10
	callTimeout = 10 * time.Second
)

// An agent is the HTTP API of the local agent. The official client would drop
// the headers that explain a short list, and the index of a 404.
type agent struct{ config api.Config }

func newAgent(config api.Config) agent {
	if transport, ok := config.HttpClient.Transport.(*http.Transport); ok {
		client := *config.HttpClient
		transport = transport.Clone()
		transport.MaxIdleConnsPerHost = maxAuthorizing // or a burst would open a connection for each question
		client.Transport, config.HttpClient = transport, &client
	}
	if strings.HasPrefix(config.Address, "/") { // a Unix socket, which the transport dials
		config.Address = "localhost"
	}
	return agent{config}
}

// A request is one call of the API. Each that the proxy makes is safe to repeat, though a refusal may then be recorded twice.
type request struct {
	method, path string
	query        url.Values
	body         any
	cacheControl string
}

// call decodes the answer into out, unless that is nil. Any status but 200 is an api.StatusError.
func (a agent) call(ctx context.Context, r request, out any) (http.Header, error) {
	query := url.Values{}
	if a.config.Datacenter != "" {
		query.Set("dc", a.config.Datacenter)
	}
	maps.Copy(query, r.query)
	var body []byte
	if r.body != nil {
		var err error
		if body, err = json.Marshal(r.body); err != nil {
			return nil, err
		}
	}
	target := url.URL{Scheme: a.config.Scheme, Host: a.config.Address, Path: a.config.PathPrefix + r.path, RawQuery: query.Encode()}
	sent, err := http.NewRequestWithContext(ctx, cmp.Or(r.method, http.MethodGet), target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	sent.Header["Idempotency-Key"] = nil // net/http then tries again if a kept connection turns out to be closed
	if r.cacheControl != "" {
		sent.Header.Set("Cache-Control", r.cacheControl)
	}
	if a.config.Token != "" {
		sent.Header.Set("X-Consul-Token", a.config.Token)
	}
	if auth := a.config.HttpAuth; auth != nil {
		sent.SetBasicAuth(auth.Username, auth.Password)
	}
	reply, err := a.config.HttpClient.Do(sent)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return nil, fmt.Errorf("reach the agent: %w", failed.Err)
	} else if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(reply.Body, maxRefusal))
		return reply.Header, api.StatusError{Code: reply.StatusCode, Body: strings.TrimSpace(string(text))}
	}
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxReply))
	if err == nil && out != nil {
		err = json.Unmarshal(text, out)
	}
	return reply.Header, err
}

// ask is call for a request that does not block.
func (a agent) ask(ctx context.Context, r request, out any) (http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return a.call(ctx, r, out)
}

// status returns the HTTP status that err stands for, or 0.
func status(err error) int {
	answer, _ := errors.AsType[api.StatusError](err)
	return answer.Code
}

// A grant is a permission, and a rule that gives it.
type grant struct{ permission, rule string }

// hiddenNote says how to see what ACLs may have kept out of a list, or is empty
// if they kept nothing out. grants are what the list needs.
func (a agent) hiddenNote(header http.Header, grants ...grant) string {
	missing, note := header.Get("X-Muster-Missing-Permission"), "ACLs hide entries from the proxy's token"
	switch {
	case header.Get("X-Consul-Results-Filtered-By-ACLs") == "true":
	case a.config.Token == "" && header.Get("X-Consul-Default-ACL-Policy") == "deny":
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
