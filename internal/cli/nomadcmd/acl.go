package nomadcmd

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
	"muster/internal/cli/workbench"
)

var aclCommand = lacking(group("acl", "Manage tokens, policies and roles, and look into refusals", append(workbench.Commands(command.Scheduler),
	leaf("bootstrap [FILE]", "Create the first management token\nFILE, or - for standard input, holds the secret that it is to have.", "", formats, plain(bootstrap)),
	policyCommand, tokenCommand, roleCommand, workbench.Decision(command.Scheduler),
)...), map[string]string{"auth-method": "auth methods", "binding-rule": "auth methods"})

func bootstrap(c *call) (err error) {
	var secret string
	if c.Arg(0) != "" {
		if secret, err = c.file(c.Arg(0)); err != nil {
			return err
		} else if secret = strings.TrimSpace(secret); secret == "" {
			return errors.New("the file holds no secret")
		}
	}
	token, _, err := c.api.ACLTokens().BootstrapOpts(secret, nil)
	return show(c, token, err, describeToken)
}

var policyCommand = group("policy", "Manage policies",
	leaf("apply NAME FILE", "Create or replace a policy\nFILE may be - for standard input. With -job, the policy applies to that job's tasks.", "readers readers.hcl", 0, applyPolicy),
	leaf("list", "List policies", "", formats, plain(func(c *call) error { return policyView.list(c, c.api.ACLPolicies().List) })),
	leaf("self", "List the policies of the token in use", "", formats, plain(func(c *call) error { return policyView.list(c, c.api.ACLPolicies().Self) })),
	leaf("info NAME", "Print a policy", "readers", formats, plain(func(c *call) error {
		p, _, err := c.api.ACLPolicies().Info(c.Arg(0), nil)
		return show(c, p, err, func(c *call, p *api.ACLPolicy) {
			c.fields("Name", p.Name, "Description", p.Description, "CreateIndex", p.CreateIndex, "ModifyIndex", p.ModifyIndex)
			if w := value(p.JobACL); w.Namespace != "" {
				c.heading("Associated Workload")
				c.fields("Namespace", w.Namespace, "JobID", w.JobID, "Group", w.Group, "Task", w.Task)
			}
			c.heading("Rules")
			c.Text("\n" + strings.TrimSpace(p.Rules))
		})
	})),
	leaf("delete NAME", "Delete a policy", "readers", 0, plain(func(c *call) error {
		_, err := c.api.ACLPolicies().Delete(url.PathEscape(c.Arg(0)), nil)
		return c.done(err, "Successfully deleted %s policy!", c.Arg(0))
	})),
)

var policyView = view[*api.ACLPolicyListStub]{"No policies found", "Name|Description", func(p *api.ACLPolicyListStub) row { return row{p.Name, p.Description} }}

func applyPolicy(f *command.Flags) action {
	var policy api.ACLPolicy
	var workload api.JobACL
	f.StringVar(&policy.Description, "description", "", "Some `text` about the policy")
	f.StringVar(&workload.JobID, "job", "", "Grant it to the tasks of the job with this `ID`, in -namespace")
	f.StringVar(&workload.Group, "group", "", "With -job, only to this `group`")
	f.StringVar(&workload.Task, "task", "", "With -group, only to this `task`")
	return func(c *call) (err error) {
		if err := cmp.Or(needs(f, f.Given("namespace"), "-namespace", "job"), needs(f, workload.JobID != "", "-job", "group", "namespace"),
			needs(f, workload.Group != "", "-group", "task")); err != nil {
			return err
		}
		if workload.JobID != "" {
			workload.Namespace, policy.JobACL = c.Nomad.Config.Namespace, &workload
		}
		policy.Name = c.Arg(0)
		if policy.Rules, err = c.file(c.Arg(1)); err != nil {
			return err
		}
		_, err = c.api.ACLPolicies().Upsert(&policy, nil)
		return c.done(err, "Successfully wrote %q ACL policy!", policy.Name)
	}
}

var tokenCommand = group("token", "Manage tokens",
	leaf("create", "Create a token", "-name ci -policy deployers -ttl 8h", formats, func(f *command.Flags) action {
		edit, token := declareToken(f), api.ACLToken{Type: "client"}
		f.BoolVar(&token.Global, "global", false, "Mark the token as valid in every region")
		f.DurationVar(&token.ExpirationTTL, "ttl", 0, "Have the token expire after this `duration`")
		return func(c *call) error {
			created, _, err := c.api.ACLTokens().Create(edit(&token), nil)
			return show(c, created, err, describeToken)
		}
	}),
	leaf("update ACCESSOR", "Change a token\nPolicies, if any are given, replace the token's; so do roles.", "-policy readers 6a12f3c8-5d1e-4b7a-9c2d-0e8f7a6b5c4d", formats, func(f *command.Flags) action {
		edit := declareToken(f)
		return func(c *call) error {
			token, _, err := c.api.ACLTokens().Info(c.Arg(0), nil)
			if err == nil {
				token, _, err = c.api.ACLTokens().Update(edit(token), nil)
			}
			return show(c, token, err, describeToken)
		}
	}),
	leaf("list", "List tokens", "", formats, plain(func(c *call) error {
		return view[*api.ACLTokenListStub]{"No tokens found", "Name|Type|Global|Accessor ID|Expired", func(t *api.ACLTokenListStub) row {
			return row{t.Name, t.Type, t.Global, t.AccessorID, t.ExpirationTime != nil && t.ExpirationTime.Before(time.Now())}
		}}.list(c, c.api.ACLTokens().List)
	})),
	leaf("info ACCESSOR", "Print a token", "6a12f3c8-5d1e-4b7a-9c2d-0e8f7a6b5c4d", formats, plain(func(c *call) error {
		token, _, err := c.api.ACLTokens().Info(c.Arg(0), nil)
		return show(c, token, err, describeToken)
	})),
	leaf("self", "Print the token in use", "", formats, plain(func(c *call) error {
		token, _, err := c.api.ACLTokens().Self(nil)
		return show(c, token, err, describeToken)
	})),
	leaf("delete ACCESSOR", "Delete a token", "6a12f3c8-5d1e-4b7a-9c2d-0e8f7a6b5c4d", 0, plain(func(c *call) error {
		_, err := c.api.ACLTokens().Delete(url.PathEscape(c.Arg(0)), nil)
		return c.done(err, "Successfully deleted %s token!", c.Arg(0))
	})),
)

// declareToken returns what applies the given flags to a token.
func declareToken(f *command.Flags) func(*api.ACLToken) *api.ACLToken {
	name, kind := f.String("name", "", "The token's `name`"), f.String("type", "", "The token's type, `client|management`; a new one is client")
	policies := f.List("policy", "The `name` of a policy to grant")
	roleIDs, roleNames := f.List("role-id", "The `ID` of a role to grant"), f.List("role-name", "The `name` of a role to grant")
	return func(t *api.ACLToken) *api.ACLToken {
		t.Name, t.Type = cmp.Or(*name, t.Name), cmp.Or(*kind, t.Type)
		if *policies != nil {
			t.Policies = *policies
		}
		if f.Given("role-id", "role-name") {
			t.Roles = slices.Concat(each(*roleIDs, func(id string) *api.ACLTokenRoleLink { return &api.ACLTokenRoleLink{ID: id} }),
				each(*roleNames, func(name string) *api.ACLTokenRoleLink { return &api.ACLTokenRoleLink{Name: name} }))
		}
		return t
	}
}

func describeToken(c *call, t *api.ACLToken) {
	policies, expiry := fmt.Sprint(t.Policies), none
	if t.Type == "management" {
		policies = "n/a"
	}
	if t.ExpirationTime != nil {
		expiry = cell(*t.ExpirationTime)
	}
	c.fields("Accessor ID", t.AccessorID, "Secret ID", t.SecretID, "Name", t.Name, "Type", t.Type, "Global", t.Global, "Create Time", t.CreateTime,
		"Expiry Time", expiry, "Create Index", t.CreateIndex, "Modify Index", t.ModifyIndex, "Policies", policies)
	if len(t.Roles) > 0 {
		c.heading("Roles")
		c.table("ID|Name", each(t.Roles, func(r *api.ACLTokenRoleLink) row { return row{r.ID, r.Name} }))
	}
}

var roleCommand = group("role", "Manage roles",
	leaf("create", "Create a role", "-name operators -policy readers", formats, func(f *command.Flags) action {
		edit := declareRole(f)
		return func(c *call) error {
			role, _, err := c.api.ACLRoles().Create(edit(new(api.ACLRole)), nil)
			return show(c, role, err, describeRole)
		}
	}),
	leaf("update ID", "Change a role, adding to its policies", "-policy deployers 0b7c9e1a-2f4d-4e6b-8a3c-5d7f9b1e3a2c", formats, func(f *command.Flags) action {
		edit, replace := declareRole(f), f.Bool("no-merge", false, "Replace the whole role with what the flags say")
		return func(c *call) error {
			role, _, err := c.api.ACLRoles().Get(c.Arg(0), nil)
			if err != nil {
				return err
			} else if *replace {
				role = &api.ACLRole{ID: role.ID}
			}
			role, _, err = c.api.ACLRoles().Update(edit(role), nil)
			return show(c, role, err, describeRole)
		}
	}),
	leaf("list", "List roles", "", formats, plain(func(c *call) error {
		return view[*api.ACLRoleListStub]{"No ACL roles found", "ID|Name|Description|Policies", func(r *api.ACLRoleListStub) row {
			return row{r.ID, r.Name, r.Description, policyNames(r.Policies)}
		}}.list(c, c.api.ACLRoles().List)
	})),
	leaf("info ID", "Print a role", "-by-name operators", formats, func(f *command.Flags) action {
		byName := f.Bool("by-name", false, "ID is the role's name")
		return func(c *call) error {
			read := c.api.ACLRoles().Get
			if *byName {
				read = c.api.ACLRoles().GetByName
			}
			role, _, err := read(c.Arg(0), nil)
			return show(c, role, err, describeRole)
		}
	}),
	leaf("delete ID", "Delete a role", "0b7c9e1a-2f4d-4e6b-8a3c-5d7f9b1e3a2c", 0, plain(func(c *call) error {
		_, err := c.api.ACLRoles().Delete(url.PathEscape(c.Arg(0)), nil)
		return c.done(err, "ACL role %s successfully deleted", c.Arg(0))
	})),
)

// declareRole returns what applies the given flags to a role.
func declareRole(f *command.Flags) func(*api.ACLRole) *api.ACLRole {
	name, description := f.String("name", "", "The role's `name`"), f.String("description", "", "Some `text` about the role")
	policies := f.List("policy", "The `name` of a policy to grant")
	return func(r *api.ACLRole) *api.ACLRole {
		r.Name, r.Description = cmp.Or(*name, r.Name), cmp.Or(*description, r.Description)
		for _, policy := range *policies {
			if !slices.Contains(policyNames(r.Policies), policy) {
				r.Policies = append(r.Policies, &api.ACLRolePolicyLink{Name: policy})
			}
		}
		return r
	}
}

func policyNames(links []*api.ACLRolePolicyLink) []string {
	return each(links, func(l *api.ACLRolePolicyLink) string { return l.Name })
}

func describeRole(c *call, r *api.ACLRole) {
	c.fields("ID", r.ID, "Name", r.Name, "Description", r.Description, "Policies", policyNames(r.Policies), "Create Index", r.CreateIndex, "Modify Index", r.ModifyIndex)
}
