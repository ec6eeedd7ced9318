package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"muster/internal/api/client"
	"muster/internal/auth/doctor"
	"muster/internal/cli/command"
	"muster/internal/ops/upgrade"
)

const exitFindings = 2

func doctorCommand(reach command.Reach) *command.Command {
	checks := strings.Trim(fmt.Sprint(doctor.Checks), "[]")
	return &command.Command{
		Name:    "doctor",
		Summary: "Check the cluster for common faults, and print their remedies",
		Help: "It needs acl:read and operator:read, or on Nomad's API a management token.\n" +
			"It exits with 0 if all is well, 2 with findings, and 1 after an error or if\nit found nothing but could not check everything. The checks are:\n\n  " +
			strings.ReplaceAll(checks, " ", "\n  "),
		Examples: []string{"", "-ignore no-tls -format json"},
		Reach:    reach,
		Setup: func(f *command.Flags) command.Action {
			asJSON := f.Format()
			var ignored []doctor.Check
			f.Func("ignore", "A `check` to leave out; may be repeated", func(name string) error {
				check := doctor.Check(strings.ToLower(name))
				if !slices.Contains(doctor.Checks, check) {
					return fmt.Errorf("want one of %s", strings.ReplaceAll(checks, " ", ", "))
				}
				ignored = append(ignored, check)
				return nil
			})
			return func(c *command.Call) error {
				result, err := diagnose(c)
				if err != nil {
					return err
				}
				result.Ignore(ignored...)
				if !*asJSON {
					printDiagnosis(c, result)
				} else if err := c.JSON(result); err != nil {
					return err
				}
				switch {
				case len(result.Findings) > 0:
					return &command.Failure{Code: exitFindings}
				case len(result.Unchecked) > 0:
					return command.Failf("Not everything could be checked.")
				}
				return nil
			}
		},
	}
}

func diagnose(c *command.Call) (result doctor.Result, err error) {
	agent, err := c.Endpoint(false)
	if err != nil {
		return result, err
	}
	err = agent.Get(context.Background(), doctor.Path, &result)
	// With no leader an agent may be unable to check the token, but whether there is one is public.
	if status := client.Status(err); status == http.StatusForbidden || status == http.StatusInternalServerError {
		var leader string
		failed := agent.Get(context.Background(), "/v1/status/leader", &leader)
		if failed == nil && leader == "" || client.Status(failed) == http.StatusInternalServerError {
			return doctor.Leaderless(err), nil
		}
	}
	return result, err
}

func printDiagnosis(c *command.Call, result doctor.Result) {
	show := func(label string, findings []doctor.Finding) {
		for _, f := range findings {
			c.Printf("%s: %s\n", strings.TrimSpace(label+" "+string(f.Check)), strings.ReplaceAll(f.Problem, "\n", "; "))
			for _, field := range [][2]string{{"agents", doctor.ListSome(f.Agents)}, {"decision", f.Decision}, {"remedy", f.Remedy}} {
				if field[1] != "" {
					c.Printf("  %s: %s\n", field[0], field[1])
				}
			}
			c.Printf("\n")
		}
	}
	show("", result.Findings)
	show("not checked", result.Unchecked)
	show("note", result.Notes)
	if result.Status != nil {
		printVersions(c, *result.Status)
	}
	c.Printf("Agents examined: %d. Findings: %d.\n", len(result.Examined), len(result.Findings))
}

// printVersions gives the cluster's feature level, and a line for each version and role with its agents.
func printVersions(c *command.Call, status upgrade.Status) {
	groups := map[string][]upgrade.Agent{}
	for _, agent := range status.Agents {
		label := fmt.Sprintf("Muster %.40s, level %d, %s", cmp.Or(agent.Version, "of unknown version"), agent.Level, agent.Role)
		groups[label] = append(groups[label], agent)
	}
	c.Printf("Feature level: %d\n", status.Level)
	for _, label := range slices.Sorted(maps.Keys(groups)) {
		c.Printf("  %s: %s\n", label, upgrade.List(groups[label]))
	}
	c.Printf("\n")
}
