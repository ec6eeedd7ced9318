package workbench

import (
	"net/url"
	"strings"
	"time"

	record "muster/internal/auth/decisions"
	"muster/internal/cli/command"
)

// Decision returns the command that only looks up a decision, and succeeds if it finds it.
func Decision(reach command.Reach) *command.Command {
	return &command.Command{
		Name:     "decision",
		Args:     "ID",
		Summary:  "Print why a request was refused, or a list shortened",
		Help:     "A refusal's last line gives the ID. Without acl:read a token sees what it was told.",
		Examples: []string{"01JFX3V8Q4N7K2M9T5R6W0YZAB"},
		Reach:    reach,
		Setup: func(f *command.Flags) command.Action {
			asJSON := f.Format()
			return func(c *command.Call) error { return lookUp(c, false, *asJSON, nil) }
		},
	}
}

// lookUp prints the decision whose ID is the argument. If that works, it returns found.
func lookUp(c *command.Call, aboutNomad, asJSON bool, found error) error {
	cl, err := connectMuster(c, aboutNomad, "its decisions")
	if err != nil {
		return err
	}
	var r record.Record
	if err := cl.get("/v1/muster/decision/"+url.PathEscape(strings.ToUpper(c.Arg(0))), &r); err != nil {
		return command.Failf("Error reading decision: %v", err)
	}
	if err := printResult(c, asJSON, r, true, showDecision); err != nil {
		return err
	}
	return found
}

func showDecision(c *command.Call, r record.Record) {
	field := func(label, value string) {
		if value != "" {
			c.Printf("%-14s%s\n", label+":", value)
		}
	}
	field("Decision", r.ID)
	field("Time", r.Time.Format(time.RFC3339))
	field("Agent", r.Agent)
	field("Request", r.Request)
	field("Effect", string(r.Effect))
	if r.Anonymous {
		field("Token", "anonymous")
	} else {
		field("Token", r.Accessor)
	}
	if r.Slot != "" {
		field("Taken from", "the agent's "+r.Slot+" slot")
	}
	if r.Polling {
		field("Polling", "a view repeats this request by itself, and the repeats are not recorded")
	}
	field("Reason", r.Reason)
	if refused := r.Connection; refused != nil {
		c.Printf("\n")
		field("Connection", refused.Source+" => "+refused.Destination)
		field("Because", refused.Because)
		field("Intention", refused.Intention)
		field("To allow", refused.ToAllow)
	}
	for _, check := range r.Checks {
		c.Printf("\nlacks %s\n", check.Words(check.Permission))
		showReasons(c, "", check)
	}
	if r.Agent == "" {
		c.Text("\n" + r.Told)
	}
}
