package aclcmd

import (
	"fmt"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var bindingCommand = &command.Command{
	Name:     "binding-rule",
	Summary:  "Manage what logins are granted",
	Examples: []string{"list"},
	Sub: append(editCommands(bindings, "-method=ci -bind-type=service -bind-name='${value.app}'", "-id=4f2a -selector='value.team == blue'", showBinding, declareBinding),
		readCommand(bindings, "-id=4f2a", showBinding), bindings.deleteCommand("-id=4f2a"),
		listCommand(bindings, "List the binding rules", func(s *fieldPrinter, _ int, b *api.ACLBindingRule) { showBinding(s.under(b.ID), b) })),
}

func showBinding(s *fieldPrinter, b *api.ACLBindingRule) {
	s.field("ID", b.ID)
	s.field("AuthMethod", b.AuthMethod)
	s.field("Description", b.Description)
	s.field("BindType", b.BindType)
	s.field("BindName", b.BindName)
	s.field("Selector", b.Selector)
}

func declareBinding(f *command.Flags) func(*command.Call, *api.ACLBindingRule) error {
	texts := textFlags(f, [2]string{"method", "Its auth method"}, [2]string{"description", "What it is for"},
		[2]string{"selector", "Which logins it applies to; all by default"}, [2]string{"bind-name", "The name of what it grants"},
		[2]string{"bind-type", "What it grants: service, node, role, policy or templated-policy"})
	variables := f.Map("bind-vars", "A template's variable, as `name=VALUE`")
	return func(_ *command.Call, b *api.ACLBindingRule) error {
		texts(&b.AuthMethod, &b.Description, &b.Selector, &b.BindName, (*string)(&b.BindType))
		if b.BindType == "" {
			b.BindType = api.BindingRuleBindTypeService
		}
		for variable, value := range variables {
			if variable != "name" {
				return fmt.Errorf("-bind-vars: templates have no variable %q, only name", variable)
			}
			b.BindVars = &api.ACLTemplatedPolicyVariables{Name: value}
		}
		return nil
	}
}
