package aclcmd

import (
	"cmp"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var policyCommand = &command.Command{
	Name: "policy", Summary: "Manage policies, which are named sets of rules",
	Examples: []string{"create -name=app -rules=@app.hcl", "read -name=app"},
	Sub: []*command.Command{
		{
			Name:     "create",
			Summary:  "Create a policy",
			Examples: []string{"-name=app -rules=@app.hcl", `-name=nodes -rules='node_prefix "" { policy = "read" }'`},
			Reach:    command.Cluster,
			Setup:    policyCreate,
		}, {
			Name:     "update",
			Summary:  "Change a policy",
			Help:     "What the options do not mention stays. To rename it, give both -id and -name.",
			Examples: []string{"-name=app -rules=@app.hcl", "-id=06ac -name=shop"},
			Reach:    command.Cluster,
			Setup:    policyUpdate,
		},
		readCommand(policies, "-name=app", showPolicy),
		policies.deleteCommand("-name=app"),
		listCommand(policies, "List the policies", func(s *fieldPrinter, _ int, p *api.ACLPolicyListEntry) {
			s = s.under(p.Name)
			s.field("ID", p.ID)
			s.field("Description", p.Description)
			s.field("Datacenters", strings.Join(p.Datacenters, ", "))
			s.meta(p.Hash, p.CreateIndex, p.ModifyIndex)
		}),
	},
}

func showPolicy(s *fieldPrinter, p *api.ACLPolicy) {
	s.field("ID", p.ID)
	s.field("Name", p.Name)
	s.field("Description", p.Description)
	s.field("Datacenters", strings.Join(p.Datacenters, ", "))
	s.meta(p.Hash, p.CreateIndex, p.ModifyIndex)
	s.under("Rules").Text(p.Rules)
}

// declarePolicy returns a function that puts the flags that were given into a policy.
func declarePolicy(f *command.Flags) func(*command.Call, *api.ACLPolicy) error {
	description := f.String("description", "", "What the policy is for")
	rules := f.String("rules", "", "The rules themselves, @FILE, or - for standard input")
	datacenters := f.List("valid-datacenter", "Limit the policy to the datacenter with this `name`")
	return func(c *command.Call, policy *api.ACLPolicy) (err error) {
		if f.Given("description") {
			policy.Description = *description
		}
		if *datacenters != nil {
			policy.Datacenters = *datacenters
		}
		if *rules != "" {
			policy.Rules, err = c.Document(*rules)
		}
		return err
	}
}

func policyCreate(f *command.Flags) command.Action {
	name := f.String("name", "", "The policy's name (required)")
	fill := declarePolicy(f)
	out := declareOutput(f)
	return func(c *command.Call) error {
		if *name == "" {
			return errMissingName
		}
		policy := &api.ACLPolicy{Name: *name}
		if err := fill(c, policy); err != nil {
			return err
		}
		policy, _, err := c.API.ACL().PolicyCreate(policy, nil)
		if err != nil {
			return command.Failf("Failed to create new policy: %v", err)
		}
		return printOne(c, out, policy, showPolicy)
	}
}

func policyUpdate(f *command.Flags) command.Action {
	pick := policies.declareSelector(f)
	fill := declarePolicy(f)
	out := declareOutput(f)
	noMerge := f.Bool("no-merge", false, "Clear what the options do not mention")
	return func(c *command.Call) error {
		policy := new(api.ACLPolicy)
		if err := pick.read(c, policy); err != nil {
			return err
		}
		policy.Name = cmp.Or(pick.name, policy.Name)
		if *noMerge {
			policy = &api.ACLPolicy{ID: policy.ID, Name: policy.Name}
		}
		if err := fill(c, policy); err != nil {
			return err
		}
		policy, _, err := c.API.ACL().PolicyUpdate(policy, nil)
		if err != nil {
			return command.Failf("Error updating policy: %v", err)
		}
		return printOne(c, out, policy, showPolicy)
	}
}
