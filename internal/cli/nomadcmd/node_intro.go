package nomadcmd

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var introCommand = &command.Command{
	Name:    "intro",
	Summary: "Let new nodes into the cluster",
	Sub: []*command.Command{
		{
			Name:    "create",
			Summary: "Print a token with which a new node may register",
			Help: `Give it to the node as -client-intro-token, as NOMAD_CLIENT_INTRO_TOKEN, or in
the file intro_token.jwt in its state directory. Any number of nodes may use it
until it expires, and a node needs it only once.`,
			Examples: []string{"-node-name web-1 -ttl 15m"},
			Reach:    command.Scheduler,
			Setup: withFlags(formats, func(f *command.Flags) action {
				var asked api.ACLIdentityClientIntroductionTokenRequest
				f.StringVar(&asked.NodeName, "node-name", "", "Admit only a node of this `name`")
				f.StringVar(&asked.NodePool, "node-pool", api.NodePoolDefault, "Admit only nodes of this `pool`")
				f.DurationVar(&asked.TTL, "ttl", 0, "How long the token lasts, if not the servers' default")
				return func(c *call) error {
					made, _, err := c.api.ACLIdentity().CreateClientIntroductionToken(&asked, nil)
					return show(c, made, err, func(c *call, made *api.ACLIdentityClientIntroductionTokenResponse) { c.Printf("%s\n", made.JWT) })
				}
			}),
		},
	},
}
