// Package consul is the client's way to the Consul agent of its node, which may be Muster or Consul.
package consul

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
)

const (
	requestTimeout = 30 * time.Second
	maxReply       = 64 << 20
	tokenHeader    = "X-Consul-Token"
)

// An Agent sends each request with the token that it is given, and has none of its own.
type Agent struct {
	transport http.RoundTripper
	base      url.URL
}

// Dial prepares the way to an agent, and does not connect. It completes c as the official client does.
func Dial(c *api.Config) (*Agent, error) {
	if _, err := api.NewClient(c); err != nil {
		return nil, err
	}
	a := &Agent{c.HttpClient.Transport, url.URL{Scheme: c.Scheme, Host: c.Address, Path: c.PathPrefix}}
	if strings.Contains(c.Address, "/") { // a socket's path, which the transport knows
		a.base.Host = "consul"
	}
	if auth := c.HttpAuth; auth != nil {
		a.base.User = url.UserPassword(auth.Username, auth.Password)
	}
	return a, nil
}

// direct addresses a request to the agent.
func (a *Agent) direct(r *http.Request, token acl.Secret) {
	r.Host, r.URL.Scheme, r.URL.Host, r.URL.Path = "", a.base.Scheme, a.base.Host, a.base.Path+r.URL.Path
	if password, ok := a.base.User.Password(); ok {
		r.SetBasicAuth(a.base.User.Username(), password)
	}
	if token != "" {
		r.Header.Set(tokenHeader, token.Reveal())
	}
}

// A Reply is an answer of the agent, with any status.
type Reply struct {
	Status int
	Header http.Header
	Body   []byte
}

// A Refusal is a Reply that is not a success.
type Refusal struct {
	Status int
	Text   string
}

func (r *Refusal) Error() string { return r.Text }

// Status returns that of the Refusal in err, or 0.
func Status(err error) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Status
	}
	return 0
}

// UnknownToken reports whether err says that the request's token does not exist.
func UnknownToken(err error) bool {
	return Status(err) == http.StatusForbidden && strings.Contains(err.Error(), "ACL not found")
}

// Err returns a *Refusal unless the status is 200.
func (r Reply) Err() error {
	if r.Status == http.StatusOK {
		return nil
	}
	return &Refusal{r.Status, fmt.Sprintf("%.2000s", bytes.TrimSpace(r.Body))}
}

// Send makes one request, for as long as ctx lasts. target is a path and a query.
func (a *Agent) Send(ctx context.Context, token acl.Secret, method, target string, body any) (Reply, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return Reply{}, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, target, &encoded)
	if err != nil {
		return Reply{}, err
	}
	a.direct(request, token)
	response, err := a.transport.RoundTrip(request)
	if err != nil {
		return Reply{}, fmt.Errorf("reach Consul: %w", err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxReply))
	return Reply{response.StatusCode, response.Header, text}, err
}

func (a *Agent) ask(ctx context.Context, token acl.Secret, method string, target url.URL, body any) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return a.Send(ctx, token, method, target.String(), body)
}

// call is ask for a request that must succeed. into may be nil.
func (a *Agent) call(ctx context.Context, token acl.Secret, method string, target url.URL, body, into any) error {
	reply, err := a.ask(ctx, token, method, target, body)
	if err != nil {
		return err
	} else if err := reply.Err(); err != nil || into == nil {
		return err
	}
	return json.Unmarshal(reply.Body, into)
}

// ForProxy passes on what a mesh proxy asks, under a token that the proxy never sees.
func (a *Agent) ForProxy(token func(context.Context) (acl.Secret, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		posts := r.URL.Path == "/v1/agent/connect/authorize" || r.URL.Path == "/v1/muster/agent/refusals"
		if !posts && (r.Method != http.MethodGet || !proxyReads(r.URL.Path)) {
			http.Error(w, "This socket serves only what a proxy needs", http.StatusForbidden)
			return
		}
		fail := func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		}
		secret, err := token(r.Context())
		if err != nil {
			fail(w, r, err)
			return
		}
		rewrite := func(p *httputil.ProxyRequest) { a.direct(p.Out, secret) }
		(&httputil.ReverseProxy{Transport: a.transport, Rewrite: rewrite, ErrorHandler: fail}).ServeHTTP(w, r)
	})
}

func proxyReads(path string) bool {
	for _, prefix := range []string{"agent/service", "agent/connect/ca/", "health/connect/", "config/", "query/", "muster/agent/intentions/"} {
		if strings.HasPrefix(path, "/v1/"+prefix) {
			return !strings.Contains(path, "/../")
		}
	}
	return false
}
