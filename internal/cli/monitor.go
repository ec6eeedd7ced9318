package cli

import (
	"muster/internal/cli/command"
)

var monitorCommand = &command.Command{
	Name:     "monitor",
	Summary:  "Follow the agent's log",
	Examples: []string{"", "-log-level=debug"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		level := f.String("log-level", "info", "The lowest `level` to show: trace, debug, info, warn or error")
		asJSON := f.Bool("log-json", false, "Print each entry as JSON")
		return func(c *command.Call) error {
			ctx, stop := command.UntilInterrupted()
			defer stop()
			monitor := c.API.Agent().Monitor
			if *asJSON {
				monitor = c.API.Agent().MonitorJSON
			}
			lines, err := monitor(*level, ctx.Done(), c.Query().WithContext(ctx))
			if err != nil {
				return command.Failf("Error starting monitor: %v", err)
			}
			for line := range lines {
				if line == "" { // the client's mark for the end of the stream
					break
				}
				c.Text(line)
			}
			if ctx.Err() == nil {
				return command.Failf("The agent ended the log stream.")
			}
			return nil
		}
	},
}
