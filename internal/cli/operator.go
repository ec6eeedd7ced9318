package cli

import (
	"cmp"
	"strconv"

	"muster/internal/cli/command"
)

var operatorCommand = &command.Command{
	Name: "operator", Summary: "Look into the servers",
	Examples: []string{"raft list-peers"},
	Sub: []*command.Command{{
		Name: "raft", Summary: "Look into the Raft cluster",
		Examples: []string{"list-peers"},
		Sub: []*command.Command{{
			Name: "list-peers", Summary: "List the servers in the Raft configuration",
			Help:     "While there is no leader, only -stale gets an answer.",
			Examples: []string{"", "-stale"},
			Reach:    command.Cluster, Setup: command.NoFlags(listPeers),
		}},
	}},
}

func listPeers(c *command.Call) error {
	raft, err := c.API.Operator().RaftGetConfiguration(c.Query())
	if err != nil {
		return command.Failf("Error getting peers: %v", err)
	}
	rows := [][]string{{"Node", "ID", "Address", "State", "Voter", "RaftProtocol"}}
	for _, server := range raft.Servers {
		state := "follower"
		if server.Leader {
			state = "leader"
		}
		rows = append(rows, []string{server.Node, server.ID, server.Address, state, strconv.FormatBool(server.Voter), cmp.Or(server.ProtocolVersion, "unknown")})
	}
	c.Table(2, rows)
	return nil
}
