package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/hashicorp/terraform-plugin-framework/diag"
)

const requestTimeout = 2 * time.Minute

// A cluster is what one provider block talks to.
type cluster struct {
	consul, nomad *endpoint
	datacenter    string // the provider's, if it names one
	// pending means that a setting is known only at apply. There are no endpoints until then.
	pending bool

	mu     sync.Mutex
	agents string // the agent's datacenter, once it has been asked
}

var errPending = errors.New("the provider's settings are not known until apply: apply what they depend on first, with -target")

// An endpoint is one of the two APIs.
type endpoint struct {
	client *http.Client
	base   string
	token  string
	// The headers that carry the token, and the index of a read.
	tokenHeader, indexHeader string
	basicAuth                *consul.HttpBasicAuth
}

func (f tlsFiles) config() consul.TLSConfig {
	return consul.TLSConfig{CAFile: f.CAFile, CertFile: f.CertFile, KeyFile: f.KeyFile}
}

func dialConsul(s *settings) (*endpoint, error) {
	config := &consul.Config{Address: s.Address, Token: s.Token, TLSConfig: s.config()}
	if _, err := consul.NewClient(config); err != nil { // which fills in config from the environment
		return nil, err
	}
	return &endpoint{
		client: restrain(config.HttpClient), base: config.Scheme + "://" + strings.TrimSuffix(hostOf(config)+config.PathPrefix, "/"),
		token: config.Token, basicAuth: config.HttpAuth, tokenHeader: "X-Consul-Token", indexHeader: "X-Consul-Index",
	}, nil
}

// hostOf returns a name for a Unix socket, whose client ignores it.
func hostOf(config *consul.Config) string {
	if strings.Contains(config.Address, "/") {
		return "localhost"
	}
	return config.Address
}

func dialNomad(s nomadSettings) (*endpoint, error) {
	env := nomad.DefaultConfig()
	client, err := consul.NewHttpClient(&http.Transport{Proxy: http.ProxyFromEnvironment}, consul.TLSConfig{
		CAFile: cmp.Or(s.CAFile, env.TLSConfig.CACert), CAPath: env.TLSConfig.CAPath, Address: env.TLSConfig.TLSServerName,
		CertFile: cmp.Or(s.CertFile, env.TLSConfig.ClientCert), KeyFile: cmp.Or(s.KeyFile, env.TLSConfig.ClientKey), InsecureSkipVerify: env.TLSConfig.Insecure,
	})
	if err != nil {
		return nil, fmt.Errorf("nomad: %w", err)
	}
	return &endpoint{
		client: restrain(client), base: strings.TrimSuffix(cmp.Or(s.Address, env.Address), "/"), token: cmp.Or(s.SecretID, env.SecretID),
		basicAuth: (*consul.HttpBasicAuth)(env.HttpAuth), tokenHeader: "X-Nomad-Token", indexHeader: "X-Nomad-Index",
	}, nil
}

// restrain keeps a client from hanging, and from taking the token along a redirect.
func restrain(client *http.Client) *http.Client {
	client.Timeout = requestTimeout
	client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return client
}

// site returns where to send requests. On Consul's API an empty datacenter is the provider's, else the agent's.
func (c *cluster) site(ctx context.Context, diags *diag.Diagnostics, scheduler bool, datacenter string) site {
	if scheduler {
		return site{ctx: ctx, diags: diags, endpoint: c.nomad}
	}
	return site{ctx: ctx, diags: diags, endpoint: c.consul, datacenter: cmp.Or(datacenter, c.datacenter)}
}

// locate returns named, else the provider's datacenter, else the agent's. It needs no permission.
func (c *cluster) locate(ctx context.Context, diags *diag.Diagnostics, named string) (string, error) {
	if named = cmp.Or(named, c.datacenter); named != "" {
		return named, nil
	} else if c.pending {
		return unknown, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.agents == "" {
		var nearestFirst []string
		if err := c.site(ctx, diags, false, "").get("/v1/catalog/datacenters", &nearestFirst); err != nil {
			return "", fmt.Errorf("find the agent's datacenter: %w", err)
		} else if len(nearestFirst) == 0 {
			return "", errors.New("the agent lists no datacenter: set datacenter in the provider block")
		}
		c.agents = nearestFirst[0]
	}
	return c.agents, nil
}
