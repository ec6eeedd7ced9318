// Package aclcmd holds the acl commands.
package aclcmd

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
	"muster/internal/cli/workbench"
)

// Command is the acl command.
var Command = &command.Command{
	Name:     "acl",
	Summary:  "Manage tokens, policies and roles, and look into refusals",
	Examples: []string{"bootstrap", "policy create -name=app -rules=@app.hcl", "token create -policy-name=app"},
	Sub: append(workbench.Commands(command.Either),
		methodCommand, bindingCommand, bootstrapCommand, workbench.Decision(command.Cluster), policyCommand, recoverCommand, roleCommand,
		setAgentTokenCommand, templatedPolicyCommand, tokenCommand, translateRulesCommand,
	),
}

var setAgentTokenCommand = &command.Command{
	Name:    "set-agent-token",
	Args:    "SLOT TOKEN",
	Summary: "Put a token in one of the agent's slots",
	Help: `SLOT is default, agent, recovery (once master), replication, dns or
config_file_service_registration. TOKEN is the secret itself, @FILE, or - for
standard input; an empty one clears the slot. The slot survives a restart only
if acl.enable_token_persistence is set.`,
	Examples: []string{"agent @agent.token", `default ""`},
	Reach:    command.Cluster,
	Setup: command.NoFlags(func(c *command.Call) error {
		agent := c.API.Agent()
		update := map[string]func(string, *api.WriteOptions) (*api.WriteMeta, error){
			"default":                          agent.UpdateDefaultACLToken,
			"agent":                            agent.UpdateAgentACLToken,
			"recovery":                         agent.UpdateAgentRecoveryACLToken,
			"master":                           agent.UpdateAgentRecoveryACLToken,
			"replication":                      agent.UpdateReplicationACLToken,
			"dns":                              agent.UpdateDNSToken,
			"config_file_service_registration": agent.UpdateConfigFileRegistrationToken,
		}[c.Arg(0)]
		if update == nil { // The error does not repeat SLOT, which is the secret if the arguments were swapped.
			return errors.New("unknown slot: want default, agent, recovery, replication, dns or config_file_service_registration")
		}
		secret, err := readSecret(c, c.Arg(1))
		if err != nil {
			return err
		}
		if _, err := update(secret, nil); err != nil {
			return command.Failf("Failed to set ACL token %q: %v", c.Arg(0), err)
		}
		c.Printf("ACL token %q set successfully\n", c.Arg(0))
		return nil
	}),
}

// readSecret returns the secret that an argument stands for. It refuses an empty file or pipe, which more likely comes from an
// earlier step's failure than from the user's intent.
func readSecret(c *command.Call, arg string) (string, error) {
	text, err := c.Document(arg)
	secret := strings.TrimSpace(text)
	if err == nil && secret == "" && arg != "" {
		err = fmt.Errorf("read %s: no secret in it", arg)
	}
	return secret, err
}

var translateRulesCommand = &command.Command{
	Name:     "translate-rules",
	Args:     "RULES",
	Summary:  "Rewrite legacy rules in the current syntax",
	Help:     "RULES is the text itself, @FILE, or - for standard input.",
	Examples: []string{"@legacy.hcl", "-token-accessor 6a12"},
	Reach:    command.Cluster,
	Setup: func(f *command.Flags) command.Action {
		byAccessor := f.Bool("token-accessor", false, "RULES is the accessor ID of a legacy token, whose rules to translate")
		bySecret := f.Bool("token-secret", false, "RULES is the secret of a legacy token, whose rules to translate")
		return func(c *command.Call) error {
			if *byAccessor && *bySecret {
				return errors.New("use only one of -token-accessor and -token-secret")
			}
			input, err := c.Document(c.Arg(0))
			if err != nil {
				return err
			}
			var rules string
			if *byAccessor || *bySecret {
				rules, err = translateToken(c, strings.TrimSpace(input), *bySecret)
			} else {
				rules, err = c.Exchange(http.MethodPost, "/v1/acl/rules/translate", input)
			}
			if err != nil {
				return command.Failf("Error translating rules: %v", err)
			}
			c.Text(strings.TrimRight(rules, "\n"))
			return nil
		}
	},
}

func translateToken(c *command.Call, id string, isSecret bool) (rules string, err error) {
	if isSecret {
		token, _, err := c.API.ACL().TokenReadSelf(&api.QueryOptions{Token: id})
		if err != nil {
			return "", err
		}
		id = token.AccessorID
	}
	if id, err = tokens.resolve(c, id, ""); err != nil {
		return "", err
	}
	return c.Exchange(http.MethodGet, "/v1/acl/rules/translate/"+url.PathEscape(id), "")
}
