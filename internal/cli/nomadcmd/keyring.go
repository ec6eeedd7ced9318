package nomadcmd

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var rootKeyCommand = &command.Command{
	Name:    "root",
	Summary: "Manage the servers' own keys",
	Sub: []*command.Command{
		{
			Name:    "keyring",
			Summary: "Manage the keys that encrypt variables and sign identities",
			Sub: []*command.Command{
				{
					Name:     "list",
					Summary:  "List the keys",
					Examples: []string{""},
					Reach:    command.Scheduler,
					Setup:    sharedOnly(verbose|formats, func(c *call) error { return rootKeyView(c).list(c, c.api.Keyring().List) }),
				},
				{
					Name:     "rotate",
					Summary:  "Make a new key",
					Examples: []string{"-now"},
					Reach:    command.Scheduler,
					Setup: withFlags(verbose, func(f *command.Flags) action {
						var options api.KeyringRotateOptions
						f.BoolVar(&options.Full, "full", false, "Encrypt every variable again with the new key")
						now := f.Bool("now", false, "Use the key at once")
						lead := f.Duration("prepublish", 0, "Publish the key now, and use it after this `duration`")
						return func(c *call) error {
							if *now == (*lead > 0) {
								return errors.New("give either -now or -prepublish")
							}
							if !*now {
								options.PublishTime = time.Now().Add(*lead).UnixNano()
							}
							key, _, err := c.api.Keyring().Rotate(&options, nil)
							if err == nil {
								rootKeyView(c).print(c, []*api.RootKeyMeta{key})
							}
							return err
						}
					}),
				},
				{
					Name:     "remove",
					Args:     "KEY",
					Summary:  "Delete a key, given by its whole ID",
					Examples: []string{"3d9e5b1c-7a2f-4c8e-b6d0-1f3a5c7e9b2d"},
					Reach:    command.Scheduler,
					Setup: withFlags(noShared, func(f *command.Flags) action {
						force := f.Bool("force", false, "Delete it even if it is still in use")
						return func(c *call) error {
							_, err := c.api.Keyring().Delete(&api.KeyringDeleteOptions{KeyID: c.Arg(0), Force: *force}, nil)
							return c.printSuccess(err, "removed encryption key %s", c.Arg(0))
						}
					}),
				},
			},
		},
	},
}

func rootKeyView(c *call) view[*api.RootKeyMeta] {
	return view[*api.RootKeyMeta]{
		empty:  "No keys found",
		header: "Key|State|Create Time|Publish Time",
		row: func(k *api.RootKeyMeta) row {
			return row{c.id(k.KeyID), k.State, nanos(k.CreateTime), nanos(k.PublishTime)}
		},
	}
}

func gossipCommand(keygen *command.Command) *command.Command {
	change := func(name, summary string, do func(*api.Agent, string) (*api.KeyringResponse, error)) *command.Command {
		return &command.Command{
			Name:     name,
			Args:     "KEY",
			Summary:  summary,
			Examples: []string{"KEY"},
			Reach:    command.Scheduler,
			Setup: sharedOnly(noShared, func(c *call) error {
				_, err := do(c.api.Agent(), c.Arg(0))
				return c.printSuccess(err, "Keyring updated")
			}),
		}
	}
	generate := *keygen
	generate.Name = "generate"
	return &command.Command{
		Name:    "gossip",
		Summary: "Manage the servers' gossip",
		Sub: []*command.Command{
			{
				Name:    "keyring",
				Summary: "List and rotate the gossip keys",
				Sub: []*command.Command{
					&generate,
					{
						Name:     "list",
						Summary:  "List the keys, with how many servers hold each",
						Examples: []string{""},
						Reach:    command.Scheduler,
						Setup: sharedOnly(formats, func(c *call) error {
							ring, err := c.api.Agent().ListKeys()
							return show(c, ring, err, func(c *call, ring *api.KeyringResponse) {
								var rows []row
								for key, holders := range sorted(ring.Keys) {
									rows = append(rows, row{key, fmt.Sprintf("%d/%d", holders, ring.NumNodes)})
								}
								c.table("Key|Servers", rows)
							})
						}),
					},
					change("install", "Add a key to every server's keyring", (*api.Agent).InstallKey),
					change("use", "Encrypt with a key that every server holds", (*api.Agent).UseKey),
					change("remove", "Remove a key that no server encrypts with", (*api.Agent).RemoveKey),
				},
			},
		},
	}
}
