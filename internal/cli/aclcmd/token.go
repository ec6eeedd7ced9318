package aclcmd

import (
	"errors"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var tokenCommand = &command.Command{
	Name: "token", Summary: "Manage tokens",
	Examples: []string{"create -policy-name=app", "read -self"},
	Sub: []*command.Command{
		{
			Name:     "create",
			Summary:  "Create a token",
			Examples: []string{"-description=ci -policy-name=app -expires-ttl=1h", "-node-identity=alpha:dc1", "-templated-policy=builtin/service -var=name:web"},
			Reach:    command.Cluster,
			Setup:    tokenCreate,
		}, {
			Name:     "read",
			Summary:  "Print a token",
			Examples: []string{"-self", "-accessor-id=6a12 -expanded"},
			Reach:    command.Cluster,
			Setup:    tokenRead,
		}, {
			Name:     "update",
			Summary:  "Change a token",
			Help:     "Policies, roles or identities that are given replace the token's own of that\nkind; the -append options add to them. What is not mentioned stays.",
			Examples: []string{"-accessor-id=6a12 -append-policy-name=logs", "-accessor-id=anonymous -policy-name=dns"},
			Reach:    command.Cluster,
			Setup:    tokenUpdate,
		}, {
			Name:     "clone",
			Summary:  "Create a token with the rights of another",
			Examples: []string{`-accessor-id=6a12 -description="second runner"`},
			Reach:    command.Cluster,
			Setup:    tokenClone,
		},
		tokens.deleteCommand("-accessor-id=6a12"),
		listCommand(tokens, "List the tokens", func(s *fieldPrinter, position int, t *api.ACLToken) {
			if position > 0 {
				s.Printf("\n")
			}
			showToken(s, t)
		}),
	},
}

func showToken(s *fieldPrinter, t *api.ACLToken) {
	s.width = wide
	s.field("AccessorID", t.AccessorID)
	s.field("SecretID", t.SecretID)
	s.field("Description", t.Description)
	s.field("Local", t.Local)
	if t.AuthMethod != "" {
		s.field("Auth Method", t.AuthMethod)
	}
	s.field("Create Time", t.CreateTime)
	if t.ExpirationTime != nil && !t.ExpirationTime.IsZero() {
		s.field("Expiration Time", *t.ExpirationTime)
	}
	s.meta(t.Hash, t.CreateIndex, t.ModifyIndex)
	s.grants(tokenGrants(t))
}

func showExpanded(s *fieldPrinter, t *api.ACLTokenExpanded) {
	showToken(s, &t.ACLToken)
	s.field("Default Policy", t.AgentACLDefaultPolicy)
	s.field("Down Policy", t.AgentACLDownPolicy)
	s.field("Resolved By", t.ResolvedByAgent)
	s.width = narrow
	for _, role := range t.ExpandedRoles {
		s.Printf("\n=== Role ===\n")
		showRole(s, &role)
	}
	for _, policy := range t.ExpandedPolicies {
		s.Printf("\n=== Policy ===\n")
		showPolicy(s, &policy)
	}
}

func declareTokenGrants(f *command.Flags, token *api.ACLToken, prefix, verb string) grants {
	g := tokenGrants(token)
	g.declare(f, prefix, verb)
	declareLinks(f, g.roles, prefix, "role", verb)
	return g
}

func tokenCreate(f *command.Flags) command.Action {
	token := new(api.ACLToken)
	f.StringVar(&token.AccessorID, "accessor", "", "The accessor ID, a `UUID` (default: a random one)")
	f.StringVar(&token.SecretID, "secret", "", "The secret, a `UUID` (default: a random one)")
	f.StringVar(&token.Description, "description", "", "Whom or what the token is for")
	f.BoolVar(&token.Local, "local", false, "Make it valid in this datacenter only")
	f.DurationVar(&token.ExpirationTTL, "expires-ttl", 0, "How long it stays valid (default: for ever)")
	given := declareTokenGrants(f, token, "", "Give it")
	template := declareTemplate(f, "templated-policy")
	out := declareOutput(f)
	return func(c *command.Call) error {
		if err := template.apply(given); err != nil {
			return err
		}
		if given.empty() {
			return errors.New("give the token a policy, role, identity or templated policy: see -help")
		}
		if err := given.resolve(c); err != nil {
			return err
		}
		created, _, err := c.API.ACL().TokenCreate(token, nil)
		if err != nil {
			return command.Failf("Failed to create new token: %v", err)
		}
		return printOne(c, out, created, showToken)
	}
}

func tokenRead(f *command.Flags) command.Action {
	pick := tokens.declareSelector(f)
	out := declareOutput(f)
	self := f.Bool("self", false, "Print the token that this command runs with")
	expanded := f.Bool("expanded", false, "Print its roles and policies too, with their rules")
	return func(c *command.Call) (err error) {
		token := new(api.ACLToken)
		if *self && pick.id != "" {
			return errors.New("use only one of -self and -accessor-id")
		}
		if *self {
			if token, _, err = c.API.ACL().TokenReadSelf(c.Query()); err != nil {
				return command.Failf("Error reading token: %v", err)
			}
		} else if err := pick.read(c, token); err != nil {
			return err
		}
		if !*expanded {
			return printOne(c, out, token, showToken)
		}
		whole, _, err := c.API.ACL().TokenReadExpanded(token.AccessorID, c.Query())
		if err != nil {
			return command.Failf("Error reading token: %v", err)
		}
		return printOne(c, out, whole, showExpanded)
	}
}

func tokenUpdate(f *command.Flags) command.Action {
	pick := tokens.declareSelector(f)
	out := declareOutput(f)
	description := f.String("description", "", "Whom or what the token is for")
	given := declareTokenGrants(f, new(api.ACLToken), "", "In place of those it has, give it")
	appended := declareTokenGrants(f, new(api.ACLToken), "append-", "Add")
	template := declareTemplate(f, "append-templated-policy", "replace-templated-policy")
	merge := func(kind string) *bool {
		return f.Bool("merge-"+kind, false, "Add the given "+kind+" to those it has, as the -append options do")
	}
	mergePolicies := merge("policies")
	mergeRoles := merge("roles")
	mergeServices := merge("service-identities")
	mergeNodes := merge("node-identities")
	return func(c *command.Call) error {
		token := new(api.ACLToken)
		if err := pick.read(c, token); err != nil {
			return err
		}
		if f.Given("description") {
			token.Description = *description
		}
		clearIfReplaced(&token.Policies, *given.policies, *mergePolicies)
		clearIfReplaced(&token.Roles, *given.roles, *mergeRoles)
		clearIfReplaced(&token.ServiceIdentities, *given.services, *mergeServices)
		clearIfReplaced(&token.NodeIdentities, *given.nodes, *mergeNodes)
		given.add(appended)
		if err := given.resolve(c); err != nil {
			return err
		}
		tokenGrants(token).add(given)
		if err := template.apply(tokenGrants(token)); err != nil {
			return err
		}
		token, _, err := c.API.ACL().TokenUpdate(token, nil)
		if err != nil {
			return command.Failf("Failed to update token: %v", err)
		}
		return printOne(c, out, token, showToken)
	}
}

// clearIfReplaced empties a list that given is to replace.
func clearIfReplaced[T any](list *[]T, given []T, merge bool) {
	if len(given) > 0 && !merge {
		*list = nil
	}
}

func tokenClone(f *command.Flags) command.Action {
	pick := tokens.declareSelector(f)
	out := declareOutput(f)
	description := f.String("description", "", "The new token's description (default: the original's)")
	return func(c *command.Call) error {
		id, err := pick.resolve(c)
		if err != nil {
			return err
		}
		clone, _, err := c.API.ACL().TokenClone(id, *description, nil)
		if err != nil {
			return command.Failf("Error cloning token: %v", err)
		}
		return printOne(c, out, clone, showToken)
	}
}
