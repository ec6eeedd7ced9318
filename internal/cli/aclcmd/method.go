package aclcmd

import (
	"encoding/json"
	"fmt"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

// editCommands returns create and update for a kind. declare returns what puts the flags that were given into an entry.
func editCommands[T any](k kind, create, update string, show func(*sheet, *T), declare func(*command.Flags) func(*command.Call, *T) error) []*command.Command {
	edit := func(name, summary, example string) *command.Command {
		return &command.Command{Name: name, Summary: summary, Examples: []string{example}, Reach: command.Cluster, Setup: func(f *command.Flags) command.Action {
			var pick *choice
			if name == "update" {
				pick = k.declareChoice(f)
			}
			fill, out := declare(f), declareOutput(f)
			return func(c *command.Call) error {
				entry, saved, path := new(T), new(T), k.path
				if pick != nil {
					id, err := pick.resolve(c)
					if err == nil {
						err = pick.read(c, entry)
					}
					if path += "/" + id; err != nil {
						return err
					}
				}
				if err := fill(c, entry); err != nil {
					return err
				}
				if _, err := c.API.Raw().Write(path, entry, saved, nil); err != nil {
					return command.Failf("Failed to %s it: %v", name, err)
				}
				return printOne(c, out, saved, show)
			}
		}}
	}
	return []*command.Command{edit("create", "Create one", create), edit("update", "Change what the options mention", update)}
}

// textFlags declares flags, each a name and its usage, and returns what copies those that were given into fields.
func textFlags(f *command.Flags, flags ...[2]string) func(fields ...*string) {
	values := make([]*string, len(flags))
	for i, flag := range flags {
		values[i] = f.String(flag[0], "", flag[1])
	}
	return func(fields ...*string) {
		for i, flag := range flags {
			if f.Given(flag[0]) {
				*fields[i] = *values[i]
			}
		}
	}
}

var methodCommand = &command.Command{
	Name: "auth-method", Summary: "Manage the issuers whose JWTs can be traded for tokens", Examples: []string{"list"},
	Sub: append(editCommands(methods, "-name=ci -type=jwt -config=@ci.json", "-name=ci -max-token-ttl=1h", showMethod, declareMethod),
		readCommand(methods, "-name=ci", showMethod), methods.deleteCommand("-name=ci"),
		listCommand(methods, "List the auth methods", func(s *sheet, _ int, m *api.ACLAuthMethodListEntry) {
			s = s.under(m.Name)
			s.field("Type", m.Type)
			s.field("Description", m.Description)
		})),
}

func showMethod(s *sheet, m *api.ACLAuthMethod) {
	config, _ := json.Marshal(m.Config)
	s.field("Name", m.Name)
	s.field("Type", m.Type)
	s.field("Description", m.Description)
	s.field("MaxTokenTTL", m.MaxTokenTTL)
	s.field("Config", string(config))
}

func declareMethod(f *command.Flags) func(*command.Call, *api.ACLAuthMethod) error {
	name := func(...*string) {}
	if f.Lookup("name") == nil {
		name = textFlags(f, [2]string{"name", "Its name"})
	}
	texts := textFlags(f, [2]string{"type", "Its type: jwt or kubernetes"}, [2]string{"display-name", "A name for people"},
		[2]string{"description", "What it is for"}, [2]string{"token-locality", "Whether its tokens are local or global"})
	ttl := f.Duration("max-token-ttl", 0, "How long its tokens last")
	config := f.String("config", "", "Its configuration, as `JSON`, @FILE or - for standard input")
	kubernetes := map[string]string{"kubernetes-host": "Host", "kubernetes-ca-cert": "CACert", "kubernetes-service-account-jwt": "ServiceAccountJWT"}
	for flag, key := range kubernetes {
		f.String(flag, "", "The configuration's "+key+", as `text` or @FILE")
	}
	return func(c *command.Call, m *api.ACLAuthMethod) error {
		name(&m.Name)
		if texts(&m.Type, &m.DisplayName, &m.Description, &m.TokenLocality); f.Given("max-token-ttl") {
			m.MaxTokenTTL = *ttl
		}
		if f.Given("config") {
			text, err := c.Document(*config)
			if m.Config = nil; err == nil {
				err = json.Unmarshal([]byte(text), &m.Config)
			}
			if err != nil {
				return fmt.Errorf("-config: %w", err)
			}
		}
		for flag, key := range kubernetes {
			if !f.Given(flag) {
				continue
			}
			text, err := c.Document(f.Lookup(flag).Value.String())
			if err != nil {
				return fmt.Errorf("-%s: %w", flag, err)
			} else if m.Config == nil {
				m.Config = map[string]any{}
			}
			m.Config[key] = text
		}
		return nil
	}
}

var bindingCommand = &command.Command{
	Name: "binding-rule", Summary: "Manage what logins are granted", Examples: []string{"list"},
	Sub: append(editCommands(bindings, "-method=ci -bind-type=service -bind-name='${value.app}'", "-id=4f2a -selector='value.team == blue'", showBinding, declareBinding),
		readCommand(bindings, "-id=4f2a", showBinding), bindings.deleteCommand("-id=4f2a"),
		listCommand(bindings, "List the binding rules", func(s *sheet, _ int, b *api.ACLBindingRule) { showBinding(s.under(b.ID), b) })),
}

func showBinding(s *sheet, b *api.ACLBindingRule) {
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
		if texts(&b.AuthMethod, &b.Description, &b.Selector, &b.BindName, (*string)(&b.BindType)); b.BindType == "" {
			b.BindType = api.BindingRuleBindTypeService
		}
		for variable, value := range variables {
			if b.BindVars = (&api.ACLTemplatedPolicyVariables{Name: value}); variable != "name" {
				return fmt.Errorf("-bind-vars: templates have no variable %q, only name", variable)
			}
		}
		return nil
	}
}
