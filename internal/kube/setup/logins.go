package setup

import (
	"context"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/acl"
	"muster/internal/api/client"
	"muster/internal/consul/catalog"
)

const (
	// managed is the description of what a run may change. A binding rule has no other name.
	managed = "Managed by muster kube init"

	syncRules = `node_prefix "" { policy = "read" }
node_prefix "k8s-" { policy = "write" }
service_prefix "" { policy = "write" }
`
)

// logins sets up the auth methods of injected pods, and of the catalog sync and the gateways.
func (p *pass) logins(ctx context.Context) error {
	policy := p.Name + "-sync"
	if err := p.policy(ctx, policy, managed, syncRules); err != nil {
		return fmt.Errorf("set up policy %s: %w", policy, err)
	}
	if err := p.gatewayPolicies(ctx); err != nil {
		return fmt.Errorf("set up the gateways' policies: %w", err)
	}
	services := api.ACLBindingRule{
		AuthMethod: p.Name + "-k8s-auth-method",
		Selector:   claimable(p.Selector, slices.Concat(p.Gateways, p.gatewayAccounts())),
		BindType:   api.BindingRuleBindTypeService,
		BindName:   "${serviceaccount.name}",
	}
	components := api.ACLBindingRule{
		AuthMethod: p.Name + "-k8s-component-auth-method",
		Selector:   fmt.Sprintf("serviceaccount.namespace == %q and serviceaccount.name == %q", p.Namespace, p.Name+"-sync"),
		BindType:   api.BindingRuleBindTypePolicy,
		BindName:   policy,
	}
	if accounts := p.gatewayAccounts(); accounts != nil { // Each account has the policy of its name.
		pattern := "^(" + strings.Join(append(accounts, policy), "|") + ")$"
		components.Selector = fmt.Sprintf("serviceaccount.namespace == %q and serviceaccount.name matches %q", p.Namespace, pattern)
		components.BindName = "${serviceaccount.name}"
	}
	for _, rule := range []api.ACLBindingRule{services, components} {
		err := p.method(ctx, rule.AuthMethod)
		if err == nil && rule == services && !p.Mesh {
			err = p.dropRule(ctx, rule.AuthMethod)
		} else if err == nil {
			err = p.rule(ctx, rule)
		}
		if err != nil {
			return fmt.Errorf("set up auth method %s: %w", rule.AuthMethod, err)
		}
	}
	return p.revokeGatewayNames(ctx, services.AuthMethod)
}

// claimable narrows a selector to the accounts whose names a service may have. An account
// named like the servers, like another service's proxies or like a gateway could deregister them.
func claimable(selector string, gateways []string) string {
	own := fmt.Sprintf("serviceaccount.name != %q and serviceaccount.name not matches %q", catalog.ServerService, acl.SidecarSuffix+"$")
	for _, name := range gateways {
		own += fmt.Sprintf(" and serviceaccount.name != %q", name)
	}
	if strings.TrimSpace(selector) == "" {
		return own
	}
	return own + " and (" + selector + ")"
}

func (p *pass) policy(ctx context.Context, name, description, rules string) error {
	policy, _, err := p.servers.ACL().PolicyReadByName(name, p.read(ctx))
	switch {
	case err != nil, policy != nil && policy.Rules == rules:
		return err
	case policy == nil:
		_, _, err = p.servers.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Description: description, Rules: rules}, p.write(ctx))
	default:
		policy.Rules = rules
		_, _, err = p.servers.ACL().PolicyUpdate(policy, p.write(ctx))
	}
	if err == nil {
		p.report.Printf("Wrote policy %s\n", name)
	}
	return err
}

func (p *pass) method(ctx context.Context, name string) error {
	config := map[string]any{"Audiences": []any{"muster"}}
	method, _, err := p.servers.ACL().AuthMethodRead(name, p.read(ctx))
	switch {
	case err != nil:
		return err
	case method == nil:
		_, _, err = p.servers.ACL().AuthMethodCreate(&api.ACLAuthMethod{Name: name, Type: "kubernetes", Description: managed, Config: config}, p.write(ctx))
	case method.Type != "kubernetes":
		return permanent("AuthMethodTaken", "it exists with the type %q; delete it with \"muster acl auth-method delete -name %s\"", method.Type, name)
	case reflect.DeepEqual(method.Config, config):
		return nil
	default:
		method.Config = config
		_, _, err = p.servers.ACL().AuthMethodUpdate(method, p.write(ctx))
	}
	if err == nil {
		p.report.Printf("Wrote auth method %s\n", name)
	}
	return err
}

func (p *pass) managedRules(ctx context.Context, method string) ([]*api.ACLBindingRule, error) {
	rules, _, err := p.servers.ACL().BindingRuleList(method, p.read(ctx))
	return slices.DeleteFunc(rules, func(r *api.ACLBindingRule) bool { return r.Description != managed }), err
}

// dropRule deletes a method's managed binding rules, and leaves the operator's own.
func (p *pass) dropRule(ctx context.Context, method string) error {
	rules, err := p.managedRules(ctx, method)
	for _, rule := range rules {
		if _, err := p.servers.ACL().BindingRuleDelete(rule.ID, p.write(ctx)); err != nil {
			return err
		}
		p.report.Printf("Deleted the binding rule of %s\n", method)
	}
	return err
}

// rule makes want the method's one managed rule. The servers choose a rule's ID, so two runs
// may both create it; each then looks again, and all keep the one with the lowest ID.
func (p *pass) rule(ctx context.Context, want api.ACLBindingRule) error {
	rules, err := p.managedRules(ctx, want.AuthMethod)
	if err != nil {
		return err
	}
	slices.SortFunc(rules, func(a, b *api.ACLBindingRule) int { return strings.Compare(a.ID, b.ID) })
	want.Description = managed
	if len(rules) == 0 {
		if _, _, err := p.servers.ACL().BindingRuleCreate(&want, p.write(ctx)); err != nil {
			return refusedRule(err)
		}
		p.report.Printf("Created the binding rule of %s\n", want.AuthMethod)
		return p.rule(ctx, want)
	}
	for _, duplicate := range rules[1:] {
		if _, err := p.servers.ACL().BindingRuleDelete(duplicate.ID, p.write(ctx)); err != nil {
			return err
		}
	}
	if kept := rules[0]; kept.Selector != want.Selector || kept.BindType != want.BindType || kept.BindName != want.BindName {
		want.ID = kept.ID
		if _, _, err := p.servers.ACL().BindingRuleUpdate(&want, p.write(ctx)); err != nil {
			return refusedRule(err)
		}
		p.report.Printf("Updated the binding rule of %s\n", want.AuthMethod)
	}
	return nil
}

func refusedRule(err error) error {
	if client.Status(err) == http.StatusBadRequest {
		return permanent("BindingRuleRefused", "check connectInject.aclBindingRuleSelector: %v", err)
	}
	return err
}
