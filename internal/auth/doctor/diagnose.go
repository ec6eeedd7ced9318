package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"muster/internal/ops/upgrade"
	"muster/internal/store"
)

// An Agent is a live member of the cluster.
type Agent struct {
	Name string
	// NodeID is the ID of its scheduler client, if it has one.
	NodeID string `json:",omitempty"`
	// Gossips means that it is known by its Name, and not by its NodeID.
	Gossips bool
	Server  bool
	Version string      // Muster's; empty if unknown
	Level   store.Level `json:",omitempty"` // the highest feature level that it knows; 0 from Muster 0.1
}

func (a Agent) key() string {
	if a.Gossips {
		return "name " + a.Name
	}
	return "id " + a.NodeID
}

// A Report is what an agent found on itself.
type Report struct {
	Agent
	Outcome
	Age time.Duration // by the clock of the server that holds it
}

// A Voter is a server with a vote in Raft.
type Voter struct {
	Name    string
	Answers bool
}

// A Cluster is one server's view of the whole.
type Cluster struct {
	HasLeader bool
	Voters    []Voter
	// Agents are the live members of gossip, and the scheduler's ready nodes. One agent may be both.
	Agents  []Agent
	Upgrade *upgrade.Status
}

// A Survey is the reports that could be gathered. Several may be from one agent.
type Survey struct {
	Reports []Report
	Cluster *Cluster // nil if no server gave its view
	// Refusals are the errors that servers gave in place of their reports.
	Refusals []string
}

// A Result is the state of a cluster.
type Result struct {
	Outcome
	Examined []string // the agents whose reports it rests on
	// Status has the feature level and each agent's version. It is nil if no server answered.
	*upgrade.Status
}

// Diagnose merges the newest report of each live agent, and adds the checks of the whole cluster.
func Diagnose(s Survey) Result {
	result := Result{Examined: []string{}}
	reports, missing := s.newest()
	agents := missing
	for _, report := range reports {
		result.Examined = append(result.Examined, report.Name)
		agents = append(agents, report.Agent)
		for i, list := range result.lists() {
			for _, f := range *report.lists()[i] {
				f.Agents = []string{report.Name}
				*list = append(*list, f)
			}
		}
	}
	for _, agent := range missing {
		if agent.Server {
			result.skip("", "These servers gave no report, nor those of the client agents that they hold.", agent.Name)
		} else {
			result.skip("", "These live agents have no recent report on the servers that answered. Each sends one at least once a minute.", agent.Name)
		}
	}
	for _, refusal := range s.Refusals {
		result.skip("", "A server would not give its reports: "+refusal)
	}
	if s.Cluster != nil {
		result.quorum(*s.Cluster)
		result.Status = s.Cluster.upgradeStatus(agents)
		result.levels(*result.Status)
	} else {
		result.skip("", "No other agent was examined.")
		if s.Refusals == nil {
			result.find(Quorum, "No server answered the agent that was asked.", "Start the servers, and check the agent's way to their cluster ports. If they run, ask one of them.")
		}
	}
	result.versions(agents)
	for _, list := range result.lists() {
		*list = merged(*list)
	}
	return result
}

// newest returns one report for each live agent that has any, in order of name, and the agents that have none.
func (s Survey) newest() (reports []Report, missing []Agent) {
	byKey := map[string]Report{}
	for _, report := range s.Reports {
		if held, ok := byKey[report.key()]; !ok || report.Age < held.Age {
			byKey[report.key()] = report
		}
	}
	live := map[string]Agent{}
	if s.Cluster != nil {
		for _, agent := range s.Cluster.Agents {
			live[agent.key()] = agent
		}
	}
	unreported := maps.Clone(live)
	for key, report := range byKey {
		if _, alive := live[key]; alive || report.Age == 0 {
			reports = append(reports, report)
			delete(unreported, key)
		}
		delete(unreported, Agent{NodeID: report.NodeID}.key()) // a scheduler client that gossips reports under its name
	}
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.key(), b.key())) })
	return reports, slices.Collect(maps.Values(unreported))
}

const regainQuorum = "Start the servers that are down. If most are gone for good, tell the survivors that they are the cluster, " +
	`with raft/peers.json: see "Recover from a lost quorum" in docs/cluster.md.`

// Leaderless is the Result when an agent that knows no leader cannot check the caller's token either.
func Leaderless(cause error) Result {
	result := Result{Outcome: Outcome{Notes: []Finding{}}, Examined: []string{}}
	result.find(Quorum, "The agent that was asked can reach no leader.", regainQuorum)
	result.skip("", "No agent was examined: "+cause.Error())
	return result
}

func (o *Outcome) quorum(c Cluster) {
	var silent []string
	for _, voter := range c.Voters {
		if !voter.Answers {
			silent = append(silent, voter.Name)
		}
	}
	needed := len(c.Voters)/2 + 1
	answering := len(c.Voters) - len(silent)
	count := fmt.Sprintf("%d of %d voters answer, and it takes %d", answering, len(c.Voters), needed)
	f := Finding{Check: Quorum, Agents: silent}
	switch {
	case len(c.Voters) == 0:
		f.Problem = "There is no leader: the server that was asked is in no cluster yet."
		f.Remedy = "Start as many servers as bootstrap_expect says, with the same value on each, and join them (retry_join)."
	case answering < needed:
		f.Problem = "The quorum is lost: " + count + "."
		f.Remedy = regainQuorum
	case !c.HasLeader:
		f.Problem = "There is no leader, though " + count + "."
		f.Remedy = "An election takes seconds, so look again. If it lasts, read the servers' logs, and check that each reaches the others' cluster ports."
	case silent != nil:
		f.Problem = fmt.Sprintf("Only %s: %d more may fail.", count, answering-needed)
		f.Remedy = "Start them again. For one that is gone for good, start a new server with an empty data directory; autopilot then removes the old one."
	default:
		return
	}
	o.Findings = append(o.Findings, f)
}
