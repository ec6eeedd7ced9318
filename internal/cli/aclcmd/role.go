package aclcmd

import (
	"cmp"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var roleCommand = &command.Command{
	Name: "role", Summary: "Manage roles, which are named sets of policies and identities",
	Examples: []string{"create -name=developer -policy-name=app", "list"},
	Sub: []*command.Command{
		{
			Name:     "create",
			Summary:  "Create a role",
			Examples: []string{"-name=developer -policy-name=app", "-name=web -templated-policy=builtin/service -var=name:web"},
			Reach:    command.Cluster,
			Setup:    roleCreate,
		}, {
			Name:     "update",
			Summary:  "Change a role",
			Help:     "Policies and identities are added to those it has. To rename it, give both\n-id and -name.",
			Examples: []string{"-name=developer -policy-name=logs", "-name=developer -no-merge -policy-name=app"},
			Reach:    command.Cluster,
			Setup:    roleUpdate,
		},
		readCommand(roles, "-name=developer", showRole),
		roles.deleteCommand("-name=developer"),
		listCommand(roles, "List the roles", func(s *fieldPrinter, _ int, r *api.ACLRole) {
			s = s.under(r.Name)
			s.field("ID", r.ID)
			showRoleBody(s, r)
		}),
	},
}

func showRole(s *fieldPrinter, r *api.ACLRole) {
	s.field("ID", r.ID)
	s.field("Name", r.Name)
	showRoleBody(s, r)
}

func showRoleBody(s *fieldPrinter, r *api.ACLRole) {
	s.field("Description", r.Description)
	s.meta(r.Hash, r.CreateIndex, r.ModifyIndex)
	s.grants(roleGrants(r))
}

// declareRole returns a function that adds the flags that were given to a role.
func declareRole(f *command.Flags, templateFlags ...string) func(*command.Call, *api.ACLRole) error {
	description := f.String("description", "", "What the role is for")
	more := roleGrants(new(api.ACLRole))
	template := declareTemplate(f, templateFlags...)
	more.declare(f, "", "Add")
	return func(c *command.Call, role *api.ACLRole) error {
		if f.Given("description") {
			role.Description = *description
		}
		if err := more.resolve(c); err != nil {
			return err
		}
		roleGrants(role).add(more)
		return template.apply(roleGrants(role))
	}
}

func roleCreate(f *command.Flags) command.Action {
	name := f.String("name", "", "The role's name (required)")
	fill := declareRole(f, "templated-policy")
	out := declareOutput(f)
	return func(c *command.Call) error {
		if *name == "" {
			return errMissingName
		}
		role := &api.ACLRole{Name: *name}
		if err := fill(c, role); err != nil {
			return err
		}
		role, _, err := c.API.ACL().RoleCreate(role, nil)
		if err != nil {
			return command.Failf("Failed to create new role: %v", err)
		}
		return printOne(c, out, role, showRole)
	}
}

func roleUpdate(f *command.Flags) command.Action {
	pick := roles.declareSelector(f)
	fill := declareRole(f, "append-templated-policy", "replace-templated-policy")
	out := declareOutput(f)
	noMerge := f.Bool("no-merge", false, "Clear what the options do not mention")
	return func(c *command.Call) error {
		role := new(api.ACLRole)
		if err := pick.read(c, role); err != nil {
			return err
		}
		role.Name = cmp.Or(pick.name, role.Name)
		if *noMerge {
			role = &api.ACLRole{ID: role.ID, Name: role.Name}
		}
		if err := fill(c, role); err != nil {
			return err
		}
		role, _, err := c.API.ACL().RoleUpdate(role, nil)
		if err != nil {
			return command.Failf("Error updating role: %v", err)
		}
		return printOne(c, out, role, showRole)
	}
}
