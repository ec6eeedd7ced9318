package workbench

import (
	"strings"

	"muster/internal/acl"
	"muster/internal/cli/command"
)

var translateCommand = &command.Command{
	Name:     "translate",
	Args:     "FILE",
	Summary:  "Rewrite a legacy policy as a current one that allows the same",
	Help:     "FILE may be - for standard input. It needs no server.",
	Examples: []string{"legacy.hcl > current.hcl"},
	Setup: func(f *command.Flags) command.Action {
		asJSON := f.Format()
		return func(c *command.Call) error {
			text, err := readFile(c, c.Arg(0))
			if err != nil {
				return err
			}
			type translation struct{ Rules string }
			rules, err := acl.Translate(text)
			if err != nil {
				return inFile(c.Arg(0), err)
			}
			return printResult(c, *asJSON, translation{rules}, true, func(c *command.Call, t translation) { c.Text(strings.TrimSuffix(t.Rules, "\n")) })
		}
	},
}
