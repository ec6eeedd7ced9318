package doctor

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"muster/internal/ops/upgrade"
	"muster/internal/store"
)

// upgradeStatus returns the server's view of the levels. Muster 0.1 gives none, and is never in a cluster above the first level.
func (c *Cluster) upgradeStatus(live []Agent) *upgrade.Status {
	if c.Upgrade != nil {
		return c.Upgrade
	}
	status := &upgrade.Status{Level: store.Level1}
	for _, a := range live {
		role := upgrade.Client
		if a.Server {
			role = upgrade.Peer
		}
		status.Agents = append(status.Agents, upgrade.Agent{Name: a.Name, Role: role, Version: a.Version, Level: max(a.Level, store.Level1)})
	}
	return status
}

// levels finds the agents that keep the cluster from the highest level that any agent knows.
func (o *Outcome) levels(s upgrade.Status) {
	highest := s.Level
	for _, a := range s.Agents {
		highest = max(highest, a.Level)
	}
	report := func(old []upgrade.Agent, problem, remedy string) {
		if slices.ContainsFunc(old, func(a upgrade.Agent) bool { return a.Down }) {
			remedy += " " + upgrade.RemoveGone
		}
		if old != nil {
			o.find(Versions, problem+": "+upgrade.List(old)+".", remedy)
		}
	}
	report(s.Below(highest, upgrade.Peer),
		fmt.Sprintf("The feature level is %d, and these servers hold it back from %d", s.Level, highest),
		"Upgrade them. The leader then raises the level, after which no server can be downgraded.")
	report(s.Below(s.Level, upgrade.NonPeer),
		fmt.Sprintf("These servers are kept out of Raft, since they do not know feature level %d", s.Level),
		"Upgrade them.")
	report(s.Below(s.Level, upgrade.Secondary),
		fmt.Sprintf("Shared data that needs feature level %d is refused, since these servers of other datacenters could not read it", s.Level),
		"Upgrade them.")
	report(s.Below(s.Level, upgrade.Client),
		fmt.Sprintf("Policies and config entries that need feature level %d are refused, and jobs that need it run elsewhere, because of these client agents", s.Level),
		"Upgrade them. Their tasks keep running.")
}

func (o *Outcome) versions(agents []Agent) {
	names := map[string][]string{}
	for _, agent := range agents {
		if agent.Version != "" {
			names[agent.Version] = append(names[agent.Version], agent.Name)
		}
	}
	if len(names) < 2 {
		return
	}
	var groups []string
	for _, version := range slices.Sorted(maps.Keys(names)) {
		slices.Sort(names[version]) // an agent that is also a node may be there twice
		groups = append(groups, fmt.Sprintf("%.40s on %s", version, ListSome(slices.Compact(names[version]))))
	}
	o.find(Versions, "The agents run different versions of Muster: "+strings.Join(groups, "; ")+".",
		"Finish the upgrade: the servers one at a time, and then the client agents. See docs/upgrade.md.")
}
