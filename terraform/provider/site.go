package provider

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/terraform-plugin-framework/diag"
)

const (
	maxReplyBytes = 256 << 20
	maxErrorBytes = 64 << 10
)

// A site is an API and a datacenter, for the length of one call from Terraform.
type site struct {
	*endpoint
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

// escape makes a name into part of a path, and keeps its slashes.
func escape(name string) string { return (&url.URL{Path: name}).EscapedPath() }

func (s site) warn(text string) { s.diags.AddWarning("Muster warns", indent(text)) }

func (s site) get(target string, reply any) error {
	_, err := s.list(target, reply)
	return err
}

// list is get that also reports whether the server says that ACLs shortened the reply.
func (s site) list(target string, reply any) (shortened bool, err error) {
	header, err := s.send(http.MethodGet, target, nil, reply)
	// A 404 from a proxy, or for an unknown route, has no index.
	if hasStatus(err, http.StatusNotFound) && header.Get(s.indexHeader) != "" {
		err = errGone
	}
	return header.Get("X-Consul-Results-Filtered-By-ACLs") != "", err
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

// send makes one request to target, an escaped path with any query, and decodes its answer into reply unless that is nil.
func (s site) send(method, target string, body []byte, reply any) (http.Header, error) {
	req, err := http.NewRequestWithContext(s.ctx, method, s.base+target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if query := req.URL.Query(); s.datacenter != "" {
		query.Set("dc", s.datacenter)
		req.URL.RawQuery = query.Encode()
	}
	if s.token != "" {
		req.Header.Set(s.tokenHeader, s.token)
	}
	if s.basicAuth != nil {
		req.SetBasicAuth(s.basicAuth.Username, s.basicAuth.Password)
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	request := method + " " + req.URL.RequestURI()
	if resp.StatusCode/100 != 2 {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBytes)) // the status says enough without it
		return resp.Header, &failure{request, resp.StatusCode, strings.TrimSpace(string(text))}
	}
	for _, warning := range resp.Header.Values("X-Muster-Warning") {
		s.warn(warning)
	}
	answer, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxReplyBytes))
	if err == nil && reply != nil {
		err = json.Unmarshal(answer, reply)
	}
	if err != nil {
		return resp.Header, fmt.Errorf("%s: read the reply: %w", request, err)
	}
	return resp.Header, nil
}

// primary returns the site that holds the originals of what this one has copies of.
func (s site) primary() (site, error) {
	var status consul.ACLReplicationStatus
	if err := s.get("/v1/acl/replication", &status); err != nil && !hasStatus(err, http.StatusUnauthorized) { // which means that ACLs are off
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
