package cli

import (
	"maps"
	"math"
	"slices"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var keyringCommand = &command.Command{
	Name:     "keyring",
	Summary:  "List and rotate the gossip keys of every agent",
	Help:     "To rotate: install a new key, use it, and remove the old one. Each step is safe to repeat.",
	Examples: []string{"-list", "-install=KEY", "-use=KEY", "-remove=OLD_KEY"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		list := f.Bool("list", false, "List the keys, with how many agents hold each")
		listPrimary := f.Bool("list-primary", false, "List the keys that agents encrypt with")
		install := f.String("install", "", "Add this `key` to every agent's keyring")
		use := f.String("use", "", "Encrypt with this `key`, which every agent must hold")
		remove := f.String("remove", "", "Remove this `key`, which no agent may be encrypting with")
		relayFactor := f.Uint("relay-factor", 0, "Have each reply also relayed by this `number` of agents, up to 5")
		localOnly := f.Bool("local-only", false, "With a list, ask only this datacenter")
		return func(c *command.Call) error {
			actions := []bool{*list, *listPrimary, *install != "", *use != "", *remove != ""}
			if len(slices.DeleteFunc(actions, func(given bool) bool { return !given })) != 1 {
				return command.Failf("Give exactly one of -list, -list-primary, -install, -use and -remove.")
			}
			if *localOnly && !*list && !*listPrimary {
				return command.Failf("-local-only is for -list and -list-primary.")
			}
			operator := c.API.Operator()
			options := &api.WriteOptions{RelayFactor: uint8(min(*relayFactor, math.MaxUint8))}
			var err error
			switch {
			case *install != "":
				c.Printf("==> Installing new gossip encryption key...\n")
				err = operator.KeyringInstall(*install, options)
			case *use != "":
				c.Printf("==> Changing primary gossip encryption key...\n")
				err = operator.KeyringUse(*use, options)
			case *remove != "":
				c.Printf("==> Removing gossip encryption key...\n")
				err = operator.KeyringRemove(*remove, options)
			default:
				err = listKeys(c, *listPrimary, &api.QueryOptions{RelayFactor: options.RelayFactor, LocalOnly: *localOnly})
			}
			if err != nil {
				return command.Failf("error: %v", err)
			}
			return nil
		}
	},
}

func listKeys(c *command.Call, primary bool, options *api.QueryOptions) error {
	c.Printf("==> Gathering installed encryption keys...\n")
	pools, err := c.API.Operator().KeyringList(options)
	for _, pool := range pools {
		keys := pool.Keys
		if primary {
			keys = pool.PrimaryKeys
		}
		if pool.WAN {
			c.Printf("\nWAN:\n")
		} else {
			c.Printf("\n%s (LAN):\n", pool.Datacenter)
		}
		for _, agent := range slices.Sorted(maps.Keys(pool.Messages)) {
			c.Printf("  ===> %s: %s\n", agent, pool.Messages[agent])
		}
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			c.Printf("  %s [%d/%d]\n", key, keys[key], pool.NumNodes)
		}
	}
	return err
}
