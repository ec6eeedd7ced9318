package clustercmd

import (
	"net/http"
	"net/url"

	"muster/internal/api/client"
	"muster/internal/auth/doctor"
	"muster/internal/auth/enrol"
	"muster/internal/cli/command"
)

const clientSecrets = `If it may be in other hands, also replace:
  - the tokens that were used on it, or stood in its configuration: muster acl token delete
  - the variables, keys, Vault secrets and volumes' secrets that its jobs read
  - the mesh's root, since its services' certificates are good until they expire: muster connect ca rotate
`

const serverSecrets = `Its disk holds every other secret too. If it may be in other hands, also replace:
  - every management token, now, since one can invite a server: muster acl recover -data-dir /var/lib/muster -revoke, on the leader
  - every other token: muster acl token list
  - the mesh's root: muster connect ca rotate
  - the scheduler's root key: muster nomad operator root keyring rotate -full -now
  - every variable, and each secret in the key-value store
  - the secrets in auth methods, CSI volumes and inline-certificate entries
Then look in muster cluster status and muster cluster invitations for any that are not yours, and evict or revoke those.
`

var evictCommand = &command.Command{
	Name:    "evict",
	Args:    "NAME",
	Summary: "Shut a machine out for good, and replace the keys that it has",
	Help: "Its allocations are lost at once, and placed elsewhere: to move them first, drain its node.\n" +
		"The gossip key is replaced. For a server the CA is too, and every invitation is revoked.\nIt needs acl:write.",
	Examples: []string{"web-7"},
	Reach:    command.Agent,
	Setup: command.NoFlags(func(c *command.Call) error {
		var outcome enrol.Outcome
		if err := call(c, client.Request{Method: http.MethodPut, Path: enrol.EvictPath + url.PathEscape(c.Arg(0))}, &outcome); err != nil {
			return err
		}
		c.Printf("Evicted %s.\n", c.Arg(0))
		secrets := clientSecrets
		if outcome.Server {
			secrets = serverSecrets
			c.Printf("Every invitation is revoked.\n")
		}
		if outcome.Invitation != "" {
			c.Printf("The invitation that it joined with still works. If the machine has a copy: muster cluster revoke %s\n", outcome.Invitation)
		}
		printOutcome(c, enrol.RotationRequest{CA: outcome.Server, Gossip: true}, outcome)
		c.Printf("\n")
		c.Text(secrets)
		return nil
	}),
}

var rotateCommand = &command.Command{
	Name:     "rotate",
	Summary:  "Replace the agents' CA and the gossip key",
	Help:     "No request fails, and an agent that is off catches up when it starts. It needs acl:write.",
	Examples: []string{"", "-ca"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		var asked enrol.RotationRequest
		f.BoolVar(&asked.CA, "ca", false, "Replace only the CA")
		f.BoolVar(&asked.Gossip, "gossip", false, "Replace only the gossip key")
		return func(c *command.Call) error {
			if !f.Given("ca", "gossip") {
				asked = enrol.RotationRequest{CA: true, Gossip: true}
			}
			var outcome enrol.Outcome
			if err := call(c, client.Request{Method: http.MethodPut, Path: enrol.RotatePath, JSON: asked}, &outcome); err != nil {
				return err
			}
			printOutcome(c, asked, outcome)
			return nil
		}
	},
}

func printOutcome(c *command.Call, rotated enrol.RotationRequest, outcome enrol.Outcome) {
	keys := "The CA and the gossip key are"
	if !rotated.CA {
		keys = "The gossip key is"
	} else if !rotated.Gossip {
		keys = "The CA is"
	}
	if outcome.Finished {
		c.Printf("%s replaced.\n", keys)
	} else {
		c.Printf("%s being replaced; `muster cluster status` shows when that has ended.\n", keys)
	}
	if outcome.Behind != nil {
		c.Printf("These machines get the new keys when their agents next reach the leader: %s\n", doctor.ListSome(outcome.Behind))
	}
	if rotated.CA {
		c.Printf("Callers of the HTTPS API go on working. Give them the new %s from any data directory, so that they stop trusting the old CA.\n", enrol.CAFile)
	}
}
