package command

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/hashicorp/consul/api"
)

// An Endpoint is an agent's HTTP API of either kind, for requests that the official clients have no call for.
type Endpoint struct {
	Nomad      bool
	Datacenter string // or region; empty for the agent's own

	base   string
	header http.Header
	auth   *url.Userinfo
	web    *http.Client
}

func (c *Client) endpoint() *Endpoint {
	host := c.config.Address
	if strings.HasPrefix(host, "/") { // a Unix socket
		host = "localhost"
	}
	e := &Endpoint{
		Datacenter: c.config.Datacenter, base: c.config.Scheme + "://" + host + c.config.PathPrefix,
		header: http.Header{tokenHeader: {c.config.Token}}, web: c.config.HttpClient,
	}
	if auth := c.config.HttpAuth; auth != nil {
		e.auth = url.UserPassword(auth.Username, auth.Password)
	}
	return e
}

func (c *NomadClient) endpoint() *Endpoint {
	e := &Endpoint{
		Nomad: true, Datacenter: c.Config.Region, base: strings.TrimSuffix(c.Config.Address, "/"),
		header: http.Header{"X-Nomad-Token": {c.Config.SecretID}}, web: c.Config.HttpClient,
	}
	if auth := c.Config.HttpAuth; auth != nil {
		e.auth = url.UserPassword(auth.Username, auth.Password)
	}
	return e
}

// Endpoint returns the API that the command talks to. If its Reach is Either, and neither the
// options nor the environment say which is meant, that is Nomad's if aboutNomad.
func (c *Call) Endpoint(aboutNomad bool) (*Endpoint, error) {
	if c.Client == nil && c.Nomad == nil {
		if err := c.connect(aboutNomad); err != nil {
			return nil, err
		}
	}
	if c.Nomad != nil {
		return c.Nomad.endpoint(), nil
	}
	return c.endpoint(), nil
}

// declareEither declares the connection flags of both APIs. One that both have is set in both.
func declareEither(f *Flags) func(*Call) error {
	consul, nomad := newFlags(), newFlags()
	toConsul, toNomad := Cluster.declare(consul), Scheduler.declare(nomad)
	for _, set := range []*Flags{consul, nomad} {
		set.VisitAll(func(option *flag.Flag) {
			switch twin := nomad.Lookup(option.Name); {
			case f.Lookup(option.Name) != nil, option.Name == "stale", option.Name == "namespace":
			case twin == nil || twin == option:
				f.Var(option.Value, option.Name, option.Usage)
			default:
				f.Func(option.Name, option.Usage, func(value string) error { return errors.Join(option.Value.Set(value), twin.Value.Set(value)) })
			}
		})
	}
	return func(call *Call) error {
		call.connect = func(aboutNomad bool) error {
			forConsul := f.Given("http-addr", "token-file", "ca-file", "datacenter")
			forNomad := f.Given("address", "ca-cert", "region", "tls-skip-verify")
			if forConsul && forNomad {
				return errors.New("some options are for Consul's API and some for Nomad's: use one kind")
			} else if !forConsul && !forNomad {
				forConsul = os.Getenv(api.HTTPAddrEnvName)+os.Getenv(api.HTTPTokenEnvName)+os.Getenv(api.HTTPTokenFileEnvName) != ""
				forNomad = os.Getenv("NOMAD_ADDR")+os.Getenv("NOMAD_TOKEN") != ""
			}
			if forNomad && !forConsul || forNomad == forConsul && aboutNomad {
				return toNomad(call)
			}
			return toConsul(call)
		}
		return nil
	}
}

// Call sends body as JSON, unless it is nil, and decodes the reply into out. path is escaped, and
// may have a query. Any status but 200 is an api.StatusError.
func (e *Endpoint) Call(method, path string, body, out any) (http.Header, error) {
	var sent []byte
	if body != nil {
		var err error
		if sent, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	header, reply, err := e.exchange(method, path, sent)
	if err == nil {
		if err = json.Unmarshal(reply, out); err != nil {
			err = fmt.Errorf("read the reply to %s: %w", path, err)
		}
	}
	return header, err
}

// Get is Call for a read.
func (e *Endpoint) Get(path string, out any) error {
	_, err := e.Call(http.MethodGet, path, nil, out)
	return err
}

// Status returns the HTTP status that err reports, or 0.
func Status(err error) int {
	failure, _ := errors.AsType[api.StatusError](err)
	return failure.Code
}

// NewEndpoint returns the API at base, for a command that talks to a second cluster.
func NewEndpoint(nomad bool, base, token string, transport http.RoundTripper) *Endpoint {
	header := http.Header{tokenHeader: {token}}
	if nomad {
		header = http.Header{"X-Nomad-Token": {token}}
	}
	return &Endpoint{Nomad: nomad, base: base, header: header, web: &http.Client{Transport: transport, CheckRedirect: checkRedirect}}
}

// Open sends body as it is, and returns the reply unread, whatever its status.
func (e *Endpoint) Open(method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequest(method, e.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if query := request.URL.Query(); e.Datacenter != "" {
		query.Set(map[bool]string{false: "dc", true: "region"}[e.Nomad], e.Datacenter)
		request.URL.RawQuery = query.Encode()
	}
	for name, values := range e.header {
		request.Header.Set(name, values[0])
	}
	if password, ok := e.auth.Password(); ok {
		request.SetBasicAuth(e.auth.Username(), password)
	}
	return e.web.Do(request)
}

func (e *Endpoint) exchange(method, path string, body []byte) (http.Header, []byte, error) {
	response, err := e.Open(method, path, body)
	if err != nil {
		return nil, nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxInput))
	if err == nil && response.StatusCode != http.StatusOK {
		err = api.StatusError{Code: response.StatusCode, Body: strings.TrimSpace(string(reply))}
	}
	return response.Header, reply, err
}
