package aclcmd

import (
	"encoding/json"
	"fmt"
	"time"

	"muster/internal/cli/command"
	"muster/internal/explain"
)

// Decision returns the command that looks up a decision, on either API.
func Decision(reach command.Reach) *command.Command {
	return &command.Command{
		Name: "decision", Args: "ID", Summary: "Print why a request was refused, or a list shortened",
		Help:     "A refusal's last line gives the ID. Reading a decision needs acl:read.",
		Examples: []string{"01JFX3V8Q4N7K2M9T5R6W0YZAB-1A2B3C4D"},
		Reach:    reach,
		Setup: func(f *command.Flags) command.Action {
			out := output{json: f.Format()}
			return func(c *command.Call) error {
				var reply json.RawMessage // keeps fields that a newer agent adds
				var err error
				if path := "/v1/muster/decision/" + c.Arg(0); reach == command.Scheduler {
					_, err = c.Nomad.Raw().Query(path, &reply, nil)
				} else {
					_, err = c.API.Raw().Query(path, &reply, nil)
				}
				if err != nil {
					return command.Failf("Error reading decision: %v", err)
				}
				var record explain.Record
				if err := json.Unmarshal(reply, &record); err != nil {
					return fmt.Errorf("decode decision: %w", err)
				}
				return printOne(c, out, reply, func(s *sheet, _ json.RawMessage) { showDecision(s, &record) })
			}
		},
	}
}

func showDecision(s *sheet, r *explain.Record) {
	s.field("Decision", r.ID)
	s.field("Time", r.Time.Format(time.RFC3339))
	s.field("Agent", r.Agent)
	s.field("Request", r.Request)
	s.field("Effect", string(r.Effect))
	if r.Anonymous {
		s.field("Token", "anonymous")
	} else if r.Accessor != "" {
		s.field("Token", r.Accessor)
	}
	if r.Slot != "" {
		s.field("Taken from", "the agent's "+r.Slot+" slot")
	}
	if r.Reason != "" {
		s.field("Reason", r.Reason)
	}
	if c := r.Connection; c != nil {
		s.Printf("\n")
		s.field("Connection", c.Source+" => "+c.Destination)
		s.field("Because", c.Because)
		if c.Intention != "" {
			s.field("Intention", c.Intention)
		}
		s.field("To allow", c.ToAllow)
	}
	for _, check := range r.Checks {
		s.Printf("\n")
		if check.Name == "" {
			s.field("Lacks", string(check.Permission))
		} else {
			s.field("Lacks", fmt.Sprintf("%s on %q", check.Permission, check.Name))
		}
		s.field("Because", check.Because)
		if check.Rule != "" {
			s.field("Rule", check.Rule)
		}
		s.field("To allow", check.ToAllow)
	}
}
