package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/terraform-plugin-framework/diag"

	"muster/internal/api/client"
	"muster/internal/api/wire"
)

// A site is where requests go during one call from Terraform: one of the two APIs, and a datacenter.
type site struct {
	agent      client.Client
	ctx        context.Context
	diags      *diag.Diagnostics
	datacenter string
}

// errGone says that a read found nothing. Whether ACLs hid it is for the caller to rule out.
var errGone = errors.New("it does not exist")

// A failure is a reply that is no success.
type failure struct {
	request string
	status  int
	body    string
}

func (f *failure) Error() string {
	return fmt.Sprintf("%s: status %d\n%s", f.request, f.status, f.body)
}

func hasStatus(err error, status int) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.status == status
}

func (s site) warn(text string) { s.diags.AddWarning("Muster warns", indent(text)) }

// warnIfSet passes on the warnings in the body of a reply.
func (s site) warnIfSet(text string) {
	if text != "" {
		s.warn(text)
	}
}

func (s site) get(target string, reply any) error {
	_, err := s.list(target, reply)
	return err
}

// list is get that also reports whether the server says that ACLs shortened the reply.
func (s site) list(target string, reply any) (shortened bool, err error) {
	header, err := s.send(http.MethodGet, target, nil, reply)
	// A 404 from a proxy, or for an unknown route, has no index.
	if hasStatus(err, http.StatusNotFound) && header.Get(s.agent.API.IndexHeader()) != "" {
		err = errGone
	}
	return header.Get(wire.FilteredHeader) != "", err
}

// checkAbsent returns an error if there is something at target. what names it.
func (s site) checkAbsent(target, what string) error {
	err := s.get(target, nil)
	switch {
	case err == nil:
		return fmt.Errorf("%s exists already: import it", what)
	case errors.Is(err, errGone):
		return nil
	}
	return err
}

func (s site) put(target string, body, reply any) error {
	encoded, err := json.Marshal(body)
	if err == nil {
		_, err = s.send(http.MethodPut, target, encoded, reply)
	}
	return err
}

func (s site) delete(target string) error {
	_, err := s.send(http.MethodDelete, target, nil, nil)
	return err
}

// send makes one request to target, an escaped path with any query, and decodes the reply into out unless that is nil.
func (s site) send(method, target string, body []byte, out any) (http.Header, error) {
	agent := s.agent
	agent.Datacenter = s.datacenter
	reply, err := agent.Send(s.ctx, client.Request{Method: method, Path: target, Body: body})
	if reply.Status == 0 { // The agent was not reached.
		return nil, err
	}
	request := method + " " + reply.Target
	if reply.Status/100 != 2 {
		return reply.Header, &failure{request: request, status: reply.Status, body: reply.Text()}
	}
	for _, warning := range reply.Header.Values(wire.WarningHeader) {
		s.warn(warning)
	}
	if err == nil && out != nil {
		err = json.Unmarshal(reply.Body, out)
	}
	if err != nil {
		return reply.Header, fmt.Errorf("%s: read the reply: %w", request, err)
	}
	return reply.Header, nil
}

// primary returns the site of the primary datacenter, which holds the originals of what the others replicate.
func (s site) primary() (site, error) {
	var status consul.ACLReplicationStatus
	err := s.get("/v1/acl/replication", &status)
	if err != nil && !hasStatus(err, http.StatusUnauthorized) { // 401 means that ACLs are off.
		return s, fmt.Errorf("find the primary datacenter: %w", err)
	}
	s.datacenter = cmp.Or(status.SourceDatacenter, s.datacenter)
	return s, nil
}

// report runs step, and makes its error a diagnostic.
func report(diags *diag.Diagnostics, summary string, step func() error) {
	if err := step(); err != nil {
		diags.AddError(summary, indent(err.Error()))
	}
}

// indent keeps Terraform from wrapping the lines of text, so that a rule can be copied.
func indent(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") }
