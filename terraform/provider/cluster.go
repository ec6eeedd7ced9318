package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	consul "github.com/hashicorp/consul/api"
	nomad "github.com/hashicorp/nomad/api"
	"github.com/hashicorp/terraform-plugin-framework/diag"

	"muster/internal/api/client"
)

const (
	requestTimeout = 2 * time.Minute
	maxReplyBytes  = 256 << 20
)

// A cluster is what one provider block talks to.
type cluster struct {
	consul, nomad client.Client
	datacenter    string // the provider's, if it names one
	// pending means that a setting is known only at apply. There are no clients until then.
	pending bool

	mu              sync.Mutex
	agentDatacenter string // the agent's datacenter, once it has been asked
}

var errPending = errors.New("the provider's settings are not known until apply: apply what they depend on first, with -target")

func (f tlsFiles) config() consul.TLSConfig {
	return consul.TLSConfig{CAFile: f.CAFile, CertFile: f.CertFile, KeyFile: f.KeyFile}
}

func dialConsul(s *settings) (client.Client, error) {
	config := &consul.Config{Address: s.Address, Token: s.Token, TLSConfig: s.config()}
	if _, err := consul.NewClient(config); err != nil { // NewClient completes config from the environment.
		return client.Client{}, err
	}
	return withLimits(client.ForConsul(config)), nil
}

func dialNomad(s nomadSettings) (client.Client, error) {
	config := nomad.DefaultConfig()
	env := config.TLSConfig
	web, err := consul.NewHttpClient(&http.Transport{Proxy: http.ProxyFromEnvironment}, consul.TLSConfig{
		CAFile:             cmp.Or(s.CAFile, env.CACert),
		CAPath:             env.CAPath,
		Address:            env.TLSServerName,
		CertFile:           cmp.Or(s.CertFile, env.ClientCert),
		KeyFile:            cmp.Or(s.KeyFile, env.ClientKey),
		InsecureSkipVerify: env.Insecure,
	})
	if err != nil {
		return client.Client{}, fmt.Errorf("nomad: %w", err)
	}
	config.HttpClient = web
	config.Address = cmp.Or(s.Address, config.Address)
	config.SecretID = cmp.Or(s.SecretID, config.SecretID)
	return withLimits(client.ForNomad(config)), nil
}

// withLimits keeps a client from hanging, from reading an endless reply, and from taking the token along a redirect.
func withLimits(c client.Client) client.Client {
	c.MaxReply = maxReplyBytes
	c.HTTP.Timeout = requestTimeout
	c.HTTP.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return c
}

// site returns where to send requests. On Consul's API an empty datacenter is the provider's, else the agent's.
func (c *cluster) site(ctx context.Context, diags *diag.Diagnostics, scheduler bool, datacenter string) site {
	if scheduler {
		return site{ctx: ctx, diags: diags, agent: c.nomad}
	}
	return site{ctx: ctx, diags: diags, agent: c.consul, datacenter: cmp.Or(datacenter, c.datacenter)}
}

// locate returns named, else the provider's datacenter, else the agent's. It needs no permission.
func (c *cluster) locate(ctx context.Context, diags *diag.Diagnostics, named string) (string, error) {
	named = cmp.Or(named, c.datacenter)
	if named != "" {
		return named, nil
	}
	if c.pending {
		return unknown, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.agentDatacenter == "" {
		var nearestFirst []string
		if err := c.site(ctx, diags, false, "").get("/v1/catalog/datacenters", &nearestFirst); err != nil {
			return "", fmt.Errorf("find the agent's datacenter: %w", err)
		}
		if len(nearestFirst) == 0 {
			return "", errors.New("the agent lists no datacenter: set datacenter in the provider block")
		}
		c.agentDatacenter = nearestFirst[0]
	}
	return c.agentDatacenter, nil
}
