// Package client sends requests to an agent's HTTP API, Consul's or Nomad's, and returns the reply as it came.
// It is for callers whom the official client libraries do not serve: those have no call for Muster's
// own routes, and they drop the index of a 404 and the headers that explain a refusal or a short list.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/wire"
)

// DefaultMaxReply is the largest body that a Client reads into memory, unless it states another limit.
const DefaultMaxReply = 64 << 20

// A Client holds what every request to one agent shares. To use another token or datacenter, change a copy.
type Client struct {
	API wire.API
	// Base is the scheme, the host and any path prefix, with no final slash.
	Base string
	// HTTP decides on TLS, Unix sockets, timeouts and redirects.
	HTTP      *http.Client
	Token     acl.Secret
	BasicAuth *consul.HttpBasicAuth
	// Datacenter is Consul's datacenter or Nomad's region. It is empty for the agent's own.
	Datacenter string
	// MaxReply overrides DefaultMaxReply.
	MaxReply int64
}

// ForConsul returns a Client with the settings of config, which the official library's NewClient must have completed.
func ForConsul(config *consul.Config) Client {
	host := config.Address
	if strings.Contains(host, "/") { // This is the path of a Unix socket, which the transport dials whatever the host is.
		host = "localhost"
	}
	return Client{
		API:        wire.Consul,
		Base:       config.Scheme + "://" + strings.TrimSuffix(host+config.PathPrefix, "/"),
		HTTP:       config.HttpClient,
		Token:      acl.Secret(config.Token),
		BasicAuth:  config.HttpAuth,
		Datacenter: config.Datacenter,
	}
}

// ForNomad returns a Client with the settings of config, whose HttpClient must be set.
func ForNomad(config *nomad.Config) Client {
	return Client{
		API:        wire.Nomad,
		Base:       strings.TrimSuffix(config.Address, "/"),
		HTTP:       config.HttpClient,
		Token:      acl.Secret(config.SecretID),
		BasicAuth:  (*consul.HttpBasicAuth)(config.HttpAuth),
		Datacenter: config.Region,
	}
}

// A Request is one call of the API.
type Request struct {
	// Method is GET if it is empty.
	Method string
	// Path is escaped, and may end in a query.
	Path string
	// Query replaces the parameters of the same names in Path, and the Client's datacenter.
	Query url.Values
	// Header replaces the headers of the same names that the Client sets.
	Header http.Header
	// JSON, unless it is nil, is encoded as the body. Otherwise Body is sent as it is.
	JSON any
	Body []byte
}

// EscapePath escapes an unescaped path, or a name for use in one. It keeps slashes.
func EscapePath(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// Authorize adds the token and the basic authentication to a request.
func (c Client) Authorize(request *http.Request) {
	if c.Token != "" {
		request.Header.Set(c.API.Dialect().TokenHeader, c.Token.Reveal())
	}
	if c.BasicAuth != nil {
		request.SetBasicAuth(c.BasicAuth.Username, c.BasicAuth.Password)
	}
}

// NewRequest builds the HTTP request that Open sends.
func (c Client) NewRequest(ctx context.Context, r Request) (*http.Request, error) {
	body := r.Body
	if r.JSON != nil {
		encoded, err := json.Marshal(r.JSON)
		if err != nil {
			return nil, err
		}
		body = encoded
	}
	request, err := http.NewRequestWithContext(ctx, cmp.Or(r.Method, http.MethodGet), c.Base+r.Path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.Datacenter != "" || len(r.Query) > 0 {
		query := request.URL.Query()
		if c.Datacenter != "" {
			query.Set(c.datacenterParameter(), c.Datacenter)
		}
		maps.Copy(query, r.Query)
		request.URL.RawQuery = query.Encode()
	}
	c.Authorize(request)
	maps.Copy(request.Header, r.Header)
	return request, nil
}

func (c Client) datacenterParameter() string {
	if c.API.Dialect().Federates {
		return "dc"
	}
	return "region"
}

// Open sends a request and returns the response unread, whatever its status.
// If the agent cannot be reached, the error is a *url.Error, which holds the path.
func (c Client) Open(ctx context.Context, r Request) (*http.Response, error) {
	request, err := c.NewRequest(ctx, r)
	if err != nil {
		return nil, err
	}
	return c.HTTP.Do(request)
}

// Send is Open that also reads the body, and fails if that is larger than MaxReply.
func (c Client) Send(ctx context.Context, r Request) (Reply, error) {
	response, err := c.Open(ctx, r)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, cmp.Or(c.MaxReply, DefaultMaxReply)))
	return Reply{Status: response.StatusCode, Header: response.Header, Body: body, Target: response.Request.URL.RequestURI()}, err
}

// Call is Send for a request that must succeed with JSON, which it decodes into out.
func (c Client) Call(ctx context.Context, r Request, out any) (http.Header, error) {
	reply, err := c.Send(ctx, r)
	if err != nil {
		return reply.Header, err
	}
	if err := reply.Err(); err != nil {
		return reply.Header, err
	}
	if err := json.Unmarshal(reply.Body, out); err != nil {
		return reply.Header, fmt.Errorf("read the reply to %s: %w", r.Path, err)
	}
	return reply.Header, nil
}

// Get is Call for a read.
func (c Client) Get(ctx context.Context, path string, out any) error {
	_, err := c.Call(ctx, Request{Path: path}, out)
	return err
}
