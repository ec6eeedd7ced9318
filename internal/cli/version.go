package cli

import (
	"muster/internal/cli/command"
	"muster/internal/lib/version"
)

var versionCommand = &command.Command{
	Name:     "version",
	Summary:  "Print Muster's version, and that of the Consul API it serves",
	Examples: []string{"", "-format=json"},
	Setup: func(f *command.Flags) command.Action {
		asJSON := f.Format()
		return func(c *command.Call) error {
			if *asJSON {
				return c.JSON(struct{ Version, Revision, Prerelease, MusterVersion string }{
					Version: version.Consul, Revision: version.Revision(), MusterVersion: version.Muster,
				})
			}
			if c.Program == "consul" { // scripts parse the first line
				c.Printf("Consul v%s\nRevision %s\nMuster v%s\n", version.Consul, version.Revision(), version.Muster)
			} else {
				c.Printf("Muster v%s\nRevision %s\nServes the API of Consul v%s\n", version.Muster, version.Revision(), version.Consul)
			}
			return nil
		}
	},
}
