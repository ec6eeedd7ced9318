package cluster

import (
	"fmt"

	"github.com/hashicorp/raft"
)

// RequestVote implements raft.Transport.
func (t transport) RequestVote(id raft.ServerID, to raft.ServerAddress, request *raft.RequestVoteRequest, reply *raft.RequestVoteResponse) error {
	if err := t.NetworkTransport.RequestVote(id, to, request, reply); err != nil {
		return err
	}
	return checkVoter(id, reply.RPCHeader)
}

// RequestPreVote implements raft.WithPreVote.
func (t transport) RequestPreVote(id raft.ServerID, to raft.ServerAddress, request *raft.RequestPreVoteRequest, reply *raft.RequestPreVoteResponse) error {
	if err := t.NetworkTransport.RequestPreVote(id, to, request, reply); err != nil {
		return err
	}
	return checkVoter(id, reply.RPCHeader)
}

// checkVoter refuses a vote from another server than the one that was asked. Raft counts whoever answers at a voter's address,
// and an empty server that has replaced the voter there votes for any candidate, even one that lacks committed entries.
func checkVoter(asked raft.ServerID, reply raft.RPCHeader) error {
	if raft.ServerID(reply.ID) != asked {
		return fmt.Errorf("a server with the ID %.64q has this voter's address, and cannot vote for it", reply.ID)
	}
	return nil
}
