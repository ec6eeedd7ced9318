package agent

import (
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/config"
	"muster/internal/lib/version"
	"muster/internal/nomad/client"
	"muster/internal/nomad/client/consul"
)

// runnerConsul gives the client this agent's Consul half, or else the agent of its consul block.
func (a *Agent) runnerConsul(c *config.Config) (_ client.Consul, err error) {
	block := c.Scheduler.Consul
	settings := client.Consul{
		ServiceMethod: block.ServiceAuthMethod, TaskMethod: block.TaskAuthMethod, Token: block.Token, LendToken: c.Scheduler.Client.Template.UseConsulToken,
	}
	if !c.NomadOnly {
		own, serve := consul.Within(a.router)
		a.spawn(serve)
		settings.Agent, settings.Own = own, &client.OwnConsul{
			Facts: consul.Facts{Version: version.Consul, Datacenter: c.Datacenter, NodeName: c.NodeName, Server: c.Server}, Remove: a.registry.Remove,
		}
		return settings, nil
	}
	client := &api.Config{Address: block.Address, Token: block.Token.Reveal(), TLSConfig: api.TLSConfig{
		CAFile: block.CAFile, CertFile: block.CertFile, KeyFile: block.KeyFile, InsecureSkipVerify: !block.VerifySSL,
	}}
	if block.SSL {
		client.Scheme = "https"
	}
	if user, password, _ := strings.Cut(block.Auth.Reveal(), ":"); user != "" {
		client.HttpAuth = &api.HttpBasicAuth{Username: user, Password: password}
	}
	if settings.Agent, err = consul.Dial(client); err != nil {
		return settings, fmt.Errorf("consul: %w", err)
	}
	settings.Token = acl.Secret(client.Token)
	return settings, nil
}
