package client

import (
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/nomad/client/consul"
)

// DialConsul prepares the connection to a Consul agent in another process.
func DialConsul(s ConsulSettings) (Consul, error) {
	config := &api.Config{Address: s.Address, Token: s.Token.Reveal(), TLSConfig: api.TLSConfig{
		CAFile: s.CAFile, CertFile: s.CertFile, KeyFile: s.KeyFile, InsecureSkipVerify: !s.VerifySSL,
	}}
	if s.SSL {
		config.Scheme = "https"
	}
	if user, password, _ := strings.Cut(s.Auth.Reveal(), ":"); user != "" {
		config.HttpAuth = &api.HttpBasicAuth{Username: user, Password: password}
	}
	agent, err := consul.Dial(config)
	if err != nil {
		return Consul{}, err
	}
	s.Token = acl.Secret(config.Token) // it may have come from the environment
	return Consul{Agent: agent, ConsulSettings: s}, nil
}
