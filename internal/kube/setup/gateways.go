package setup

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"
)

const (
	// gatewayPolicy is the description of a gateway's policy, by which a run finds those of gateways that are gone.
	gatewayPolicy = managed + ", for an ingress gateway"

	gatewayRules = `service %q { policy = "write" }
service_prefix "" { policy = "read" }
node_prefix "" { policy = "read" }
`
)

// gatewayAccounts returns the gateways' service accounts, in the order of Gateways. Each has the policy of its name.
func (p *pass) gatewayAccounts() (accounts []string) {
	for _, name := range p.Gateways {
		accounts = append(accounts, p.Name+"-"+name)
	}
	return accounts
}

// gatewayPolicies writes each gateway's policy, and deletes those of former gateways.
func (p *pass) gatewayPolicies(ctx context.Context) error {
	accounts := p.gatewayAccounts()
	policies, _, err := p.servers.ACL().PolicyList(p.read(ctx))
	if err != nil {
		return err
	}
	for _, policy := range policies {
		wanted := slices.Contains(accounts, policy.Name)
		if wanted && policy.Description != gatewayPolicy {
			return permanent("PolicyTaken", "the policy %s exists, and was not made for a gateway: rename it or the gateway", policy.Name)
		}
		if !wanted && policy.Description == gatewayPolicy {
			if _, err := p.servers.ACL().PolicyDelete(policy.ID, p.write(ctx)); err != nil {
				return err
			}
			p.report.Printf("Deleted policy %s\n", policy.Name)
		}
	}
	for i, account := range accounts {
		if err := p.policy(ctx, account, gatewayPolicy, fmt.Sprintf(gatewayRules, p.Gateways[i])); err != nil {
			return err
		}
	}
	return nil
}

// revokeGatewayNames deletes the tokens that pods got from method, under a gateway's name, before there was that gateway.
func (p *pass) revokeGatewayNames(ctx context.Context, method string) error {
	for _, name := range p.Gateways {
		tokens, _, err := p.servers.ACL().TokenListFiltered(api.ACLTokenFilterOptions{ServiceName: name}, p.read(ctx))
		if err != nil {
			return err
		}
		for _, token := range tokens {
			holdsName := slices.ContainsFunc(token.ServiceIdentities, func(id *api.ACLServiceIdentity) bool { return id.ServiceName == name })
			if token.AuthMethod != method || !holdsName {
				continue
			}
			if _, err := p.servers.ACL().TokenDelete(token.AccessorID, p.write(ctx)); err != nil {
				return err
			}
			p.report.Printf("Deleted a pod's token for %s, which is a gateway's name\n", name)
		}
	}
	return nil
}
