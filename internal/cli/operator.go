package cli

import (
	"cmp"
	"strconv"

	"muster/internal/cli/command"
)

var operatorCommand = &command.Command{
	Name: "operator", Summary: "Look after the servers",
	Examples: []string{"raft list-peers"},
	Sub: []*command.Command{{
		Name: "raft", Summary: "List and change the Raft peers",
		Examples: []string{"list-peers"},
		Sub: []*command.Command{{
			Name:     "list-peers",
			Summary:  "List the servers in the Raft configuration",
			Help:     "While there is no leader, only -stale gets an answer.",
			Examples: []string{"", "-stale"},
			Reach:    command.Cluster,
			Setup:    command.NoFlags(listPeers),
		}, {
			Name:     "remove-peer",
			Summary:  "Take a server out of the Raft configuration",
			Help:     "This needs a leader. A server that still runs is added again after a minute: use leave for that.",
			Examples: []string{"-address 10.0.0.3:8300"},
			Reach:    command.Cluster,
			Setup:    removePeer,
		}, {
			Name:     "transfer-leader",
			Summary:  "Pass leadership to another voter",
			Examples: []string{""},
			Reach:    command.Cluster,
			Setup:    transferLeader,
		}},
	}, autopilotCommand},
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

func removePeer(f *command.Flags) command.Action {
	id := f.String("id", "", "The server's node `ID`")
	address := f.String("address", "", "The server's `IP:port`")
	return func(c *command.Call) error {
		kind := "id"
		value := *id
		remove := c.API.Operator().RaftRemovePeerByID
		if (*id == "") == (*address == "") {
			return command.Failf("Error removing peer: give either -address or -id")
		}
		if *address != "" {
			kind = "address"
			value = *address
			remove = c.API.Operator().RaftRemovePeerByAddress
		}
		if err := remove(value, nil); err != nil {
			return command.Failf("Error removing peer: %v", err)
		}
		c.Printf("Removed peer with %s %q\n", kind, value)
		return nil
	}
}

func transferLeader(f *command.Flags) command.Action {
	id := f.String("id", "", "The node `ID` of the next leader; by default, the voter that is furthest ahead")
	return func(c *command.Call) error {
		if _, err := c.API.Operator().RaftLeaderTransfer(*id, nil); err != nil {
			return command.Failf("Error transferring leadership: %v", err)
		}
		c.Printf("Success\n")
		return nil
	}
}
