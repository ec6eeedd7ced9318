package aclcmd

import (
	"encoding/json"
	"fmt"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var methodCommand = &command.Command{
	Name:     "auth-method",
	Summary:  "Manage the providers and issuers that logins come from",
	Examples: []string{"list"},
	Sub: append(editCommands(methods, "-name=ci -type=jwt -config=@ci.json", "-name=ci -max-token-ttl=1h", showMethod, declareMethod),
		readCommand(methods, "-name=ci", showMethod), methods.deleteCommand("-name=ci"),
		listCommand(methods, "List the auth methods", func(s *fieldPrinter, _ int, m *api.ACLAuthMethodListEntry) {
			s = s.under(m.Name)
			s.field("Type", m.Type)
			s.field("Description", m.Description)
		})),
}

func showMethod(s *fieldPrinter, m *api.ACLAuthMethod) {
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
	texts := textFlags(f, [2]string{"type", "Its type: jwt, oidc or kubernetes"}, [2]string{"display-name", "A name for people"},
		[2]string{"description", "What it is for"}, [2]string{"token-locality", "Whether its tokens are local or global"})
	ttl := f.Duration("max-token-ttl", 0, "How long its tokens last")
	config := f.String("config", "", "Its configuration, as `JSON`, @FILE or - for standard input")
	kubernetes := map[string]string{"kubernetes-host": "Host", "kubernetes-ca-cert": "CACert", "kubernetes-service-account-jwt": "ServiceAccountJWT"}
	for flag, key := range kubernetes {
		f.String(flag, "", "The configuration's "+key+", as `text` or @FILE")
	}
	return func(c *command.Call, m *api.ACLAuthMethod) error {
		name(&m.Name)
		texts(&m.Type, &m.DisplayName, &m.Description, &m.TokenLocality)
		if f.Given("max-token-ttl") {
			m.MaxTokenTTL = *ttl
		}
		if f.Given("config") {
			text, err := c.Document(*config)
			if err == nil {
				m.Config = nil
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
			}
			if m.Config == nil {
				m.Config = map[string]any{}
			}
			m.Config[key] = text
		}
		return nil
	}
}
