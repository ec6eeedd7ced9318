package command

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
)

// Reach says which API a command talks to, and so which connection flags it has.
type Reach int

// The reaches. Agent and Cluster are on Consul's API, and Cluster has Agent's flags too.
const (
	Offline Reach = iota
	Agent
	Cluster
	Scheduler // Nomad's API
	Either    // whichever Call.Endpoint picks
)

// A connection holds the flags that say how to reach the agent.
type connection struct {
	config           *api.Config
	token, tokenFile string
	stale            bool
}

// declare declares the connection flags, and returns what connects a call by them.
func (r Reach) declare(f *Flags) (connect func(*Call) error) {
	switch r {
	case Offline:
		return func(*Call) error { return nil }
	case Scheduler:
		return declareNomad(f)
	case Either:
		return declareEither(f)
	}
	c := &connection{config: api.DefaultConfig()}
	option := f.override
	option(&c.config.Address, "http-addr", "The agent's `address`: host:port, http://, https:// or unix:// (CONSUL_HTTP_ADDR; default localhost:8500)")
	option(&c.token, "token", "The ACL token's `secret` (CONSUL_HTTP_TOKEN)")
	option(&c.tokenFile, "token-file", "A `file` that holds the ACL token (CONSUL_HTTP_TOKEN_FILE)")
	option(&c.config.TLSConfig.CAFile, "ca-file", "A `file` of CA certificates to trust (CONSUL_CACERT)")
	option(&c.config.TLSConfig.CAPath, "ca-path", "A `directory` of CA certificates to trust (CONSUL_CAPATH)")
	option(&c.config.TLSConfig.CertFile, "client-cert", "The client certificate's `file` (CONSUL_CLIENT_CERT)")
	option(&c.config.TLSConfig.KeyFile, "client-key", "The client key's `file` (CONSUL_CLIENT_KEY)")
	option(&c.config.TLSConfig.Address, "tls-server-name", "The `name` expected in the agent's certificate (CONSUL_TLS_SERVER_NAME)")
	if r == Cluster {
		option(&c.config.Datacenter, "datacenter", "The datacenter's `name` (default: the agent's)")
		f.BoolVar(&c.stale, "stale", false, "Let any server answer reads, even one that lags behind the leader")
	}
	return func(call *Call) (err error) {
		if call.Client, err = c.open(call); err != nil {
			return Failf("Error connecting to Consul agent: %v", err)
		}
		return nil
	}
}

const nomadTokenVariable = "NOMAD_TOKEN"

// sharesToken reports whether one API's token variable stands in for the other's. Under the name consul
// or nomad it does not, since the other variable may be for another cluster.
func (c *Call) sharesToken() bool { return c.Program != "consul" && c.Program != "nomad" }

// secret picks the token: flags before the environment, and within each a file first.
func (c *connection) secret(call *Call) (string, error) {
	file, token := c.tokenFile, c.token
	if file == "" && token == "" {
		file = c.config.TokenFile
		token = c.config.Token
	}
	if file == "" && token == "" && call.sharesToken() {
		token = os.Getenv(nomadTokenVariable)
	}
	if file == "" {
		return token, nil
	}
	text, err := call.Document("@" + file)
	if err != nil {
		return "", fmt.Errorf("load token file: %w", err)
	}
	return cmp.Or(strings.TrimSpace(text), token), nil
}

func (c *connection) open(call *Call) (*Client, error) {
	token, err := c.secret(call)
	if err != nil {
		return nil, err
	}
	// Only a token file keeps NewClient from looking in the environment again, and an empty one leaves Token alone.
	c.config.Token = token
	c.config.TokenFile = os.DevNull
	official, err := api.NewClient(c.config)
	if err != nil {
		return nil, err
	}
	// NewClient has put its HTTP client in config, also for a Unix socket.
	web := c.config.HttpClient
	explainer := &explainer{next: web.Transport, terminal: call.Terminal, program: call.Program}
	web.Transport = explainer
	web.CheckRedirect = CheckRedirect
	return &Client{API: official, Stale: c.stale, config: c.config, explainer: explainer}, nil
}

// CheckRedirect is for an http.Client. It keeps the token from going to another host, and a write from
// turning into a read that seems to succeed.
func CheckRedirect(next *http.Request, via []*http.Request) error {
	const maxRedirects = 10
	first := via[0]
	if next.Method != first.Method || next.URL.Host != first.URL.Host || next.URL.Scheme != first.URL.Scheme || len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// A Client is a command's connection to the agent.
type Client struct {
	API   *api.Client
	Stale bool

	config    *api.Config
	explainer *explainer
}

// Query returns the options for a read.
func (c *Client) Query() *api.QueryOptions { return &api.QueryOptions{AllowStale: c.Stale} }

// Listing says that the command reads a list which ACLs may shorten.
func (c *Client) Listing() { c.explainer.listing.Store(true) }

// Direct returns the connection's settings without the explainer, for a command that reports the agent's headers in a log of its own.
func (c *Client) Direct() api.Config {
	config, web := *c.config, *c.config.HttpClient
	web.Transport = c.explainer.next
	config.HttpClient = &web
	return config
}

func (c *Client) endpoint() client.Client {
	raw := client.ForConsul(c.config)
	raw.MaxReply = maxInput
	return raw
}

// Exchange sends and receives plain text, which the official library has no call for.
func (c *Client) Exchange(method, path, body string) (string, error) {
	reply, err := c.endpoint().Send(context.Background(), client.Request{Method: method, Path: path, Body: []byte(body)})
	if err != nil {
		return "", err
	}
	return string(reply.Body), reply.Err()
}
