package identity

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/auth/aclapi"
	"muster/internal/store"
)

// A policyEntry is a policy as lists show it.
type policyEntry struct {
	ID          string
	Name        string
	Description string
	Datacenters []string `json:",omitempty"`
	Hash        []byte
	store.Stamp
}

type policyReply struct {
	policyEntry
	Rules string
}

func (p *Policy) reply() policyReply {
	hash := hashOf(p.Name, p.Description, p.Rules, p.Datacenters)
	return policyReply{policyEntry{p.ID, p.Name, p.Description, p.Datacenters, hash, p.Stamp}, p.Rules}
}

// checkRules refuses rules that do not parse whole, and passes their warnings on.
func checkRules(r *route.Request, dialect acl.Dialect, rules string) error {
	_, err := parseRules(r, RuleSource{Dialect: dialect, Rules: rules})
	return err
}

func parseRules(r *route.Request, source RuleSource) (*acl.Policy, error) {
	parsed, err := source.Parse()
	if err != nil {
		return nil, wire.BadRequest("Failed to parse ACL rules: %v", err)
	}
	for _, warning := range parsed.Warnings {
		r.Warn(warning)
	}
	return parsed, nil
}

// checkPolicyRules is checkRules for a policy, which may hold rules for an API that this cluster lacks.
func (s *Service) checkPolicyRules(r *route.Request, p *Policy) error {
	parsed, err := parseRules(r, p.Source())
	if err != nil {
		return err
	}
	isConsuls := func(rule *acl.Rule) bool { return !rule.Resource.IsNomad() && rule.Resource != acl.ACL } // both APIs ask for acl
	switch {
	case p.API == Consul && s.config.Workloads == nil && parsed.HasRulesIn(acl.Nomad):
		r.Warn("Nomad's rules have no effect in the datacenter " + s.config.Datacenter + ": it runs no scheduler")
	case s.config.NomadOnly && slices.ContainsFunc(parsed.Rules, isConsuls):
		r.Warn("Consul's rules have no effect: this cluster does not serve Consul's API, and a separate Consul has policies of its own")
	}
	if p.API == Nomad && parsed.Mixed > 0 && acl.Compile(false, parsed).Allows(acl.ACLWrite.Need()) {
		r.Warn(`acl = "write" makes a management token of every token that holds this policy`)
	}
	return nil
}

func (s *Service) writePolicy(r *route.Request) (any, error) {
	var body struct {
		ID, Name, Description, Rules string
		Datacenters                  []string
		aclapi.Tenancy
	}
	if err := r.Decode(&body); err != nil {
		return nil, err
	}
	id, update, err := aclapi.TargetID(r, body.ID)
	row := Policy{API: Consul, ID: id, Name: body.Name, Description: body.Description, Rules: body.Rules, Datacenters: body.Datacenters}
	rulesErr := s.checkPolicyRules(r, &row)
	err = cmp.Or(err, body.Check(), policyNames.Check("policy name", body.Name), checkDatacenters(body.Datacenters),
		aclapi.CheckLength("Description", body.Description, aclapi.MaxDescription), rulesErr)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(strings.ToLower(body.Name), "builtin/") && !IsBuiltin(id) {
		return nil, wire.BadRequest("Invalid policy name %q: the prefix builtin/ is reserved", body.Name)
	}
	p, err := putPolicy.Run(r, aclapi.Write[Policy]{Row: row, Update: update})
	if err != nil {
		return nil, err
	}
	return p.reply(), nil
}

func removePolicy(r *route.Request) (any, error) { return deletePolicy.Run(r, r.PathValue("id")) }

// pathLink returns the ID or name that the route's path holds. The official client
// escapes a name twice. A name that cannot be unescaped is not valid, and finds nothing.
func pathLink(r *route.Request) Link {
	name, _ := url.PathUnescape(r.PathValue("name"))
	return Link{r.PathValue("id"), name}
}

func readPolicy(r *route.Request) (any, error) {
	if p := ConsulPolicy(r.State, pathLink(r)); p != nil {
		return p.reply(), nil
	}
	return nil, aclapi.NotFound("policy")
}

func listPolicies(r *route.Request) (any, error) {
	var entries []policyEntry
	for p := range ConsulPolicies(r.State) {
		entries = append(entries, p.reply().policyEntry)
	}
	return route.Filter(r, entries)
}
