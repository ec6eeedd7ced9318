package nomadcmd

import (
	"cmp"
	"net/url"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

const exampleRuleID = "7de5e378-b961-41f7-a775-e351f98d7189"

var bindingCommand = &command.Command{
	Name:    "binding-rule",
	Summary: "Manage what logins are granted",
	Sub: []*command.Command{
		{
			Name:     "create",
			Summary:  "Create a binding rule",
			Examples: []string{"-auth-method sso -selector 'ops in list.groups' -bind-type role -bind-name operators"},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				edit := declareBinding(f)
				return func(c *call) error {
					rule, _, err := c.api.ACLBindingRules().Create(edit(new(api.ACLBindingRule)), nil)
					return show(c, rule, err, describeBinding)
				}
			}),
		},
		{
			Name:     "update",
			Args:     "ID",
			Summary:  "Change what the options mention",
			Examples: []string{"-bind-name readers " + exampleRuleID},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				edit := declareBinding(f)
				replace := f.Bool("no-merge", false, "Drop the description and the selector, unless the flags give them")
				return func(c *call) error {
					rule, _, err := c.api.ACLBindingRules().Get(url.PathEscape(c.Arg(0)), nil)
					if err != nil {
						return err
					}
					if *replace {
						rule = &api.ACLBindingRule{ID: rule.ID}
					}
					rule, _, err = c.api.ACLBindingRules().Update(edit(rule), nil)
					return show(c, rule, err, describeBinding)
				}
			}),
		},
		{
			Name:     "list",
			Summary:  "List binding rules",
			Examples: []string{""},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				return view[*api.ACLBindingRuleListStub]{
					empty:  "No ACL binding rules found",
					header: "ID|Description|Auth Method",
					row:    func(b *api.ACLBindingRuleListStub) row { return row{b.ID, b.Description, b.AuthMethod} },
				}.list(c, c.api.ACLBindingRules().List)
			}),
		},
		{
			Name:     "info",
			Args:     "ID",
			Summary:  "Print a binding rule",
			Examples: []string{exampleRuleID},
			Reach:    command.Scheduler,
			Setup: sharedOnly(formats, func(c *call) error {
				rule, _, err := c.api.ACLBindingRules().Get(url.PathEscape(c.Arg(0)), nil)
				return show(c, rule, err, describeBinding)
			}),
		},
		{
			Name:     "delete",
			Args:     "ID",
			Summary:  "Delete a binding rule",
			Examples: []string{exampleRuleID},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				_, err := c.api.ACLBindingRules().Delete(url.PathEscape(c.Arg(0)), nil)
				return c.printSuccess(err, "ACL binding rule %s successfully deleted", c.Arg(0))
			}),
		},
	},
}

// declareBinding declares a binding rule's flags, and returns the function that applies the given ones to a rule.
func declareBinding(f *command.Flags) func(*api.ACLBindingRule) *api.ACLBindingRule {
	method := f.String("auth-method", "", "The `name` of its auth method")
	description := f.String("description", "", "Some `text` about the rule")
	selector := f.String("selector", "", "The `expression` that a login must pass; without one, all do")
	kind := f.String("bind-type", "", "What it grants: `role|policy|management`")
	name := f.String("bind-name", "", "The `name` of the role or policy, which may hold ${value.NAME}")
	return func(b *api.ACLBindingRule) *api.ACLBindingRule {
		b.AuthMethod = cmp.Or(*method, b.AuthMethod)
		b.Description = cmp.Or(*description, b.Description)
		b.BindType = cmp.Or(*kind, b.BindType)
		if f.Given("selector") {
			b.Selector = *selector
		}
		if f.Given("bind-name") || b.BindType == api.ACLBindingRuleBindTypeManagement {
			b.BindName = *name
		}
		return b
	}
}

func describeBinding(c *call, b *api.ACLBindingRule) {
	c.fields(
		"ID", b.ID,
		"Description", b.Description,
		"Auth Method", b.AuthMethod,
		"Selector", strconv.Quote(b.Selector),
		"Bind Type", b.BindType,
		"Bind Name", b.BindName,
		"Create Time", b.CreateTime,
		"Modify Time", b.ModifyTime,
		"Create Index", b.CreateIndex,
		"Modify Index", b.ModifyIndex,
	)
}
