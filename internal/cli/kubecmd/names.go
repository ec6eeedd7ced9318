package kubecmd

import (
	"maps"
	"slices"
	"strings"

	"muster/internal/auth/kubename"
	"muster/internal/cli/command"
)

var namesCommand = &command.Command{
	Name:     "names",
	Summary:  "List which namespaces own or share each service name",
	Examples: []string{""},
	Reach:    command.Cluster,
	Setup: command.NoFlags(func(c *command.Call) error {
		var names kubename.Listing
		if _, err := c.API.Raw().Query(kubename.ListPath, &names, nil); err != nil {
			return err
		}
		if !names.Enforced {
			c.Warnf("Names have no owners until every server is upgraded.")
		}
		owners := map[string][]string{}
		for _, claimed := range names.Claims {
			owners[claimed.Service] = claimed.Namespaces
		}
		services := slices.AppendSeq(slices.Collect(maps.Keys(owners)), maps.Keys(names.Shared))
		slices.Sort(services)
		rows := [][]string{{"Service", "Claimed by", "Shared with"}}
		for _, service := range slices.Compact(services) {
			rows = append(rows, []string{service, strings.Join(owners[service], ","), strings.Join(names.Shared[service], ",")})
		}
		c.Table(2, rows)
		return nil
	}),
}

var releaseCommand = &command.Command{
	Name:     "release",
	Args:     "SERVICE...",
	Summary:  "Free a service name for the next namespace that claims it",
	Help:     "It deletes the tokens that the owner's pods have for the name. Stop those pods\nand remove the owner's Services of that name first, or they claim it again.",
	Examples: []string{"db"},
	Reach:    command.Cluster,
	Setup: command.NoFlags(func(c *command.Call) error {
		for _, service := range c.Args {
			if _, err := c.API.Raw().Delete(kubename.NamePath+service, nil); err != nil {
				return err
			}
			c.Printf("Released the name %s\n", service)
		}
		return nil
	}),
}
