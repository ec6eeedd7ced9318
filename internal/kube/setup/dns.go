package setup

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
)

// configKey is the key of a Secret that the servers read as a file of their configuration.
const configKey = "agent.json"

// dnsConfig is a file of the servers' configuration. They hold the secret before its token exists,
// so nothing has to be set on a server that is added later.
type dnsConfig struct {
	ACL struct {
		Tokens struct {
			DNS string `json:"dns"`
		} `json:"tokens"`
	} `json:"acl"`
}

func (p *pass) chooseDNSToken(ctx context.Context) error {
	s, err := p.load(ctx, p.Name+"-dns-acl-token")
	if err != nil {
		return err
	}
	var config dnsConfig
	if json.Unmarshal(s.Data[configKey], &config) == nil && uuidSyntax.MatchString(config.ACL.Tokens.DNS) {
		p.dnsToken = config.ACL.Tokens.DNS
		return nil
	}
	p.dnsToken = uuid.NewString()
	config.ACL.Tokens.DNS = p.dnsToken
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	return p.store(ctx, &s, "a new token for DNS", map[string][]byte{configKey: text})
}

func (p *pass) createDNSToken(ctx context.Context) error {
	// With a fixed accessor, two runs make one token, and a new secret replaces the old one.
	accessor := uuid.NewSHA1(uuid.NameSpaceDNS, []byte(p.Name+"-dns."+p.Namespace)).String()
	old, _, err := p.servers.ACL().TokenRead(accessor, p.read(ctx))
	switch {
	case err == nil && old.SecretID == p.dnsToken:
		return nil
	case err == nil:
		if _, err := p.servers.ACL().TokenDelete(accessor, p.write(ctx)); err != nil {
			return fmt.Errorf("delete the old token for DNS: %w", err)
		}
	case client.Status(err) != http.StatusNotFound && client.Status(err) != http.StatusForbidden:
		return fmt.Errorf("read the token for DNS: %w", err)
	}
	token := &api.ACLToken{
		AccessorID:        accessor,
		SecretID:          p.dnsToken,
		Description:       "DNS of " + p.Name,
		TemplatedPolicies: []*api.ACLTemplatedPolicy{{TemplateName: api.ACLTemplatedPolicyDNSName}},
	}
	if _, _, err := p.servers.ACL().TokenCreate(token, p.write(ctx)); err != nil {
		return fmt.Errorf("create the token for DNS: %w", err)
	}
	p.report.Printf("Created the token for DNS\n")
	return nil
}
