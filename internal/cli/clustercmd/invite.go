package clustercmd

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/google/uuid"

	"muster/internal/api/client"
	"muster/internal/api/wire"
	"muster/internal/auth/enrol"
	"muster/internal/cli/command"
)

var inviteCommand = &command.Command{
	Name:     "invite",
	Summary:  "Print the command with which another machine joins",
	Help:     "The command holds a secret. A server's invitation gives all that a management token does.\nIt needs acl:write.",
	Examples: []string{"", "-server", "-ttl 720h -uses 100 -description 'web group' > invitation.txt"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		var asked enrol.InvitationRequest
		f.BoolVar(&asked.Server, "server", false, "Invite a server, not a client")
		f.IntVar(&asked.Uses, "uses", 1, "The `number` of machines that may join with it")
		f.StringVar(&asked.Description, "description", "", "A `text` for the list of invitations")
		ttl := f.Duration("ttl", enrol.DefaultInvitationTTL, "How long it can be used")
		asJSON := f.Format()
		return func(c *command.Call) error {
			if asked.Uses < 1 || *ttl < time.Second {
				return errors.New("-uses must be at least 1, and -ttl at least 1s")
			}
			asked.TTL = wire.Duration(*ttl)
			var made enrol.NewInvitation
			if err := call(c, client.Request{Method: http.MethodPut, Path: enrol.InvitationsPath, JSON: asked}, &made); err != nil {
				return err
			}
			if *asJSON {
				return c.JSON(made)
			}
			c.Warnf("Invitation %s: %s, until %s. Run this on the new machine, as root:", made.ID, countOf(made.Uses, roleName(made.Server)), formatTime(made.Expires))
			c.Printf("muster cluster join %s\n", made.Code)
			return nil
		}
	},
}

func countOf(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

var invitationsCommand = &command.Command{
	Name:     "invitations",
	Summary:  "List the invitations that can still be used",
	Examples: []string{""},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		asJSON := f.Format()
		return func(c *command.Call) error {
			var list []enrol.Invitation
			if err := call(c, client.Request{Path: enrol.InvitationsPath}, &list); err != nil {
				return err
			}
			if *asJSON {
				return c.JSON(list)
			}
			if len(list) == 0 {
				c.Printf("No invitations\n")
				return nil
			}
			rows := [][]string{{"ID", "Role", "Uses left", "Expires", "Description"}}
			for _, i := range list {
				rows = append(rows, []string{i.ID, roleName(i.Server), fmt.Sprintf("%d of %d", i.UsesLeft, i.Uses), formatTime(i.Expires), i.Description})
			}
			c.Table(2, rows)
			return nil
		}
	},
}

var revokeCommand = &command.Command{
	Name:     "revoke",
	Args:     "ID",
	Summary:  "Revoke an invitation",
	Help:     "Machines that have joined with it stay; `cluster evict` removes one.",
	Examples: []string{"6f1c2a9e-7b0d-4c55-9d3e-2f8a41b7c0de"},
	Reach:    command.Agent,
	Setup: command.NoFlags(func(c *command.Call) error {
		// A secret must not reach a path, which is logged.
		if _, err := uuid.Parse(c.Arg(0)); err != nil {
			return errors.New("that is not an invitation's ID: `muster cluster invitations` lists them")
		}
		if err := call(c, client.Request{Method: http.MethodDelete, Path: enrol.InvitationPath + url.PathEscape(c.Arg(0))}, new(bool)); err != nil {
			return err
		}
		c.Printf("Revoked the invitation %s\n", c.Arg(0))
		return nil
	}),
}
