// Package upgrade knows the version and feature level of every agent that shares this
// datacenter's data, and refuses the writes that one of them could not read.
package upgrade

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/cluster"
	"muster/internal/store"
)

// A Role is how an agent depends on the data.
type Role string

// The roles.
const (
	Peer      Role = "server"           // a server in Raft's configuration
	NonPeer   Role = "non-peer-server"  // a server that has yet to be added, or is kept out
	Client    Role = "client"           // a client agent, of this datacenter or a secondary one
	Secondary Role = "secondary-server" // a server of a datacenter that replicates from this one
)

// An Agent is what is known of one agent's version.
type Agent struct {
	Name       string
	Role       Role
	Datacenter string      `json:",omitempty"` // unless it is this one
	Version    string      `json:",omitempty"` // Muster's, if known
	Level      store.Level // the highest that it knows
	Down       bool        `json:",omitempty"`
}

func (a Agent) String() string {
	text := fmt.Sprintf("%.128q", a.Name)
	if a.Datacenter != "" {
		text += fmt.Sprintf(" in %.64s", a.Datacenter)
	}
	if a.Down {
		text += " (down)"
	}
	return text
}

// A Status is how far an upgrade has come.
type Status struct {
	Level  store.Level // the cluster's
	Agents []Agent     // the agents that have not left
}

// Below returns the agents in one of those roles that do not know a level.
func (s Status) Below(level store.Level, roles ...Role) (agents []Agent) {
	for _, a := range s.Agents {
		if a.Level < level && slices.Contains(roles, a.Role) {
			agents = append(agents, a)
		}
	}
	return agents
}

// RemoveGone tells an operator how to remove an agent that is down and will not return.
const RemoveGone = "Remove one that is gone for good with `muster force-leave NAME` (with -wan in another datacenter), or a scheduler's node with `muster system gc`."

// Check refuses the first feature that the servers, or another of its readers, do not know yet.
func (s Status) Check(features []store.Feature) error {
	for _, f := range features {
		if f.Level > s.Level {
			return refusal(f, "the servers", s.Below(f.Level, Peer))
		}
		if f.Readers&store.Datacenters != 0 {
			if old := s.Below(f.Level, Secondary); old != nil {
				return refusal(f, "the other datacenters' servers", old)
			}
		}
		if f.Readers&store.Clients != 0 {
			if old := s.Below(f.Level, Client); old != nil {
				return refusal(f, "the client agents", old)
			}
		}
	}
	return nil
}

func refusal(f store.Feature, who string, old []Agent) error {
	remedy := "upgrade " + who + " " + List(old) + "."
	if old == nil {
		remedy = "try again in a moment: every server knows that level, and the leader raises it once they all answer."
	} else if slices.ContainsFunc(old, func(a Agent) bool { return a.Down }) {
		remedy += " " + RemoveGone
	}
	return fmt.Errorf("Nothing was written: %w\nbecause: %s needs feature level %d on %s\nto allow: %s", cluster.ErrLevel, f.Name, f.Level, who, remedy) //nolint:staticcheck // a reply's first line
}

const maxListed = 10

// List names the first few agents, and counts the rest.
func List(agents []Agent) string {
	var names []string
	for _, a := range agents[:min(len(agents), maxListed)] {
		names = append(names, a.String())
	}
	text := strings.Join(names, ", ")
	if len(agents) > maxListed {
		text += fmt.Sprintf(" and %d more", len(agents)-maxListed)
	}
	return text
}
