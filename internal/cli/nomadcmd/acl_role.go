package nomadcmd

import (
	"cmp"
	"net/url"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var roleCommand = &command.Command{
	Name:    "role",
	Summary: "Manage roles",
	Sub: []*command.Command{
		{
			Name:     "create",
			Summary:  "Create a role",
			Examples: []string{"-name operators -policy readers"},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				edit := declareRole(f)
				return func(c *call) error {
					role, _, err := c.api.ACLRoles().Create(edit(new(api.ACLRole)), nil)
					return show(c, role, err, describeRole)
				}
			}),
		},
		{
			Name:     "update",
			Args:     "ID",
			Summary:  "Change a role, adding to its policies",
			Examples: []string{"-policy deployers 0b7c9e1a-2f4d-4e6b-8a3c-5d7f9b1e3a2c"},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				edit := declareRole(f)
				replace := f.Bool("no-merge", false, "Replace the whole role with what the flags say")
				return func(c *call) error {
					role, _, err := c.api.ACLRoles().Get(url.PathEscape(c.Arg(0)), nil)
					if err != nil {
						return err
					}
					if *replace {
						role = &api.ACLRole{ID: role.ID}
					}
					role, _, err = c.api.ACLRoles().Update(edit(role), nil)
					return show(c, role, err, describeRole)
				}
			}),
		},
		{
			Name:     "list",
			Summary:  "List roles",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				return view[*api.ACLRoleListStub]{
					empty:  "No ACL roles found",
					header: "ID|Name|Description|Policies",
					row: func(r *api.ACLRoleListStub) row {
						return row{r.ID, r.Name, r.Description, policyNames(r.Policies)}
					},
				}.list(c, c.api.ACLRoles().List)
			}),
		},
		{
			Name:     "info",
			Args:     "ID",
			Summary:  "Print a role",
			Examples: []string{"-by-name operators"},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				byName := f.Bool("by-name", false, "ID is the role's name")
				return func(c *call) error {
					read := c.api.ACLRoles().Get
					if *byName {
						read = c.api.ACLRoles().GetByName
					}
					role, _, err := read(url.PathEscape(c.Arg(0)), nil)
					return show(c, role, err, describeRole)
				}
			}),
		},
		{
			Name:     "delete",
			Args:     "ID",
			Summary:  "Delete a role",
			Examples: []string{"0b7c9e1a-2f4d-4e6b-8a3c-5d7f9b1e3a2c"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				_, err := c.api.ACLRoles().Delete(url.PathEscape(c.Arg(0)), nil)
				return c.printSuccess(err, "ACL role %s successfully deleted", c.Arg(0))
			}),
		},
	},
}

// declareRole declares a role's flags, and returns the function that applies the given ones to a role.
func declareRole(f *command.Flags) func(*api.ACLRole) *api.ACLRole {
	name := f.String("name", "", "The role's `name`")
	description := f.String("description", "", "Some `text` about the role")
	policies := f.List("policy", "The `name` of a policy to grant")
	return func(r *api.ACLRole) *api.ACLRole {
		r.Name = cmp.Or(*name, r.Name)
		r.Description = cmp.Or(*description, r.Description)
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
	c.fields(
		"ID", r.ID,
		"Name", r.Name,
		"Description", r.Description,
		"Policies", policyNames(r.Policies),
		"Create Index", r.CreateIndex,
		"Modify Index", r.ModifyIndex,
	)
}
