package cli

import (
	"context"
	"net/url"
	"strings"

	"muster/internal/api/client"
	"muster/internal/cli/command"
	"muster/internal/ops/why"
)

const whyHelp = `It follows the whole chain, and prints each root cause with its evidence and its fix. It shows only
what the token may read, and names what it could not look at. It exits with 0 if all is well, 2 with
findings, and 1 after an error or if it found nothing but could not look at everything.`

var whyCommand = &command.Command{
	Name: "why", Summary: "Find out what is wrong with a job, allocation, service, node or connection", Help: whyHelp,
	Examples: []string{"job shop", "connect web db"},
	Sub: []*command.Command{
		whySubject("job", "NAME", "a job does not run as its file says", command.Scheduler, "shop"),
		whySubject("alloc", "ID", "an allocation does not run, or is not healthy", command.Scheduler, "403a2dbb"),
		whySubject("service", "NAME", "a service is not found, or not healthy", command.Cluster, "web"),
		whySubject("node", "NAME", "a node is down, or takes no work", command.Either, "web-1"),
		whySubject("connect", "SOURCE DESTINATION", "one service cannot reach another through the mesh", command.Cluster, "web db"),
	},
}

func whySubject(kind, args, summary string, reach command.Reach, example string) *command.Command {
	return &command.Command{
		Name: kind, Args: args, Summary: "Find out why " + summary, Help: whyHelp, Reach: reach,
		Examples: []string{example, "-format json " + example},
		Setup: func(f *command.Flags) command.Action {
			asJSON := f.Format()
			return func(c *command.Call) error {
				report, err := askWhy(c, kind)
				if err != nil {
					return err
				}
				if !*asJSON {
					printWhy(c, report)
				} else if err := c.JSON(report); err != nil {
					return err
				}
				switch {
				case len(report.Findings) > 0:
					return &command.Failure{Code: exitFindings}
				case len(report.NotChecked) > 0:
					return &command.Failure{Code: 1}
				}
				return nil
			}
		},
	}
}

func askWhy(c *command.Call, kind string) (report why.Report, err error) {
	agent, err := c.Endpoint(c.Program == "nomad")
	if err != nil {
		return report, err
	}
	request := client.Request{Path: why.Path + kind, Query: url.Values{}}
	for _, name := range c.Args {
		request.Path += "/" + url.PathEscape(name)
	}
	if c.Nomad != nil && c.Nomad.Config.Namespace != "" {
		request.Query.Set("namespace", c.Nomad.Config.Namespace)
	}
	if c.Client != nil && c.Stale {
		request.Query.Set("stale", "")
	}
	_, err = agent.Call(context.Background(), request, &report)
	return report, err
}

func printWhy(c *command.Call, report why.Report) {
	oneLine := strings.NewReplacer("\r\n", "; ", "\n", "; ").Replace
	for _, f := range report.Findings {
		c.Printf("%s: %s\n", f.Cause, oneLine(f.Problem))
		for _, line := range f.Evidence {
			c.Printf("    %s\n", oneLine(line))
		}
		c.Printf("  fix: %s\n\n", oneLine(f.Fix))
	}
	for _, gap := range report.NotChecked {
		reason := oneLine(gap.Reason)
		if gap.Permission != "" && !strings.Contains(reason, gap.Permission) {
			reason += "; it takes " + gap.Permission
		}
		c.Printf("not checked: %s: %s\n", gap.Part, reason)
	}
	for _, note := range report.Notes {
		c.Printf("note: %s\n", oneLine(note))
	}
	if len(report.Checked) > 0 {
		c.Printf("Checked: %s.\n", strings.Join(report.Checked, ", "))
	}
	switch found := len(report.Findings) + report.Omitted; {
	case report.Omitted > 0:
		c.Printf("%s for %s, of which %d are not shown.\n", why.Count(found, "finding"), report.Subject, report.Omitted)
	case found > 0:
		c.Printf("%s for %s.\n", why.Count(found, "finding"), report.Subject)
	case len(report.NotChecked) > 0:
		c.Printf("Nothing was found for %s, but not everything could be checked.\n", report.Subject)
	default:
		c.Printf("All is well with %s.\n", report.Subject)
	}
}
