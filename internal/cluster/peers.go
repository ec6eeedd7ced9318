package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// A Peer is one server in Raft's configuration.
type Peer struct {
	ID, Address   string
	Leader, Voter bool
}

// Peers returns the servers in Raft's latest configuration.
func (s *Server) Peers() []Peer {
	_, leader := s.raft.LeaderWithID()
	var peers []Peer
	for _, server := range s.raft.GetConfiguration().Configuration().Servers {
		peers = append(peers, Peer{string(server.ID), string(server.Address), server.ID == leader, server.Suffrage == raft.Voter})
	}
	return peers
}

// voters returns the voters in Raft's latest configuration. The caller may change the slice.
func (s *Server) voters() []raft.Server {
	servers := slices.Clone(s.raft.GetConfiguration().Configuration().Servers)
	return slices.DeleteFunc(servers, func(server raft.Server) bool { return server.Suffrage != raft.Voter })
}

func quorum(voters []raft.Server) int { return len(voters)/2 + 1 }

func hasServer(servers []raft.Server, id raft.ServerID) bool {
	return slices.ContainsFunc(servers, func(server raft.Server) bool { return server.ID == id })
}

// ID returns the server's node ID.
func (s *Server) ID() string { return s.config.NodeID }

// Raft returns the server's Raft, for reading its statistics. Change it through the Server only.
func (s *Server) Raft() *raft.Raft { return s.raft }

// Log returns the Raft log, for reading.
func (s *Server) Log() raft.LogStore { return s.storage.logs }

// Bootstrap starts a new cluster of those voters, who must include this server.
// The others learn of it from the first election, and must not call Bootstrap.
func (s *Server) Bootstrap(voters []Peer) error {
	var first raft.Configuration
	for _, peer := range voters {
		first.Servers = append(first.Servers, raft.Server{ID: raft.ServerID(peer.ID), Address: raft.ServerAddress(peer.Address)})
	}
	if err := await(s.stopped.Done(), s.raft.BootstrapCluster(first)); err != nil {
		return err
	}
	return s.startElection()
}

// PutPeer adds a peer, promotes it or changes its address. It never demotes a voter.
func (s *Server) PutPeer(ctx context.Context, peer Peer) error {
	add := s.raft.AddNonvoter
	if peer.Voter {
		add = s.raft.AddVoter
	}
	return s.reconfigure(ctx, func() raft.Future { return add(raft.ServerID(peer.ID), raft.ServerAddress(peer.Address), 0, 0) })
}

// RemovePeer takes a peer out of the configuration, whatever that does to the quorum.
func (s *Server) RemovePeer(ctx context.Context, id string) error {
	return s.reconfigure(ctx, func() raft.Future { return s.raft.RemoveServer(raft.ServerID(id), 0, 0) })
}

// TransferLeadership makes a voter stand for election, and returns once this server no longer leads.
func (s *Server) TransferLeadership(ctx context.Context, to Peer) error {
	return s.reconfigure(ctx, func() raft.Future {
		return s.raft.LeadershipTransferToServer(raft.ServerID(to.ID), raft.ServerAddress(to.Address))
	})
}

func (s *Server) reconfigure(ctx context.Context, change func() raft.Future) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	err := await(ctx.Done(), change())
	switch {
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return ErrNotLeader
	case err != nil:
		return fmt.Errorf("%w: %w", ErrUnsure, err)
	}
	return nil
}

// An addressProvider lets Raft reach a peer that has moved. Without it, a majority
// that came back at new addresses could not elect a leader to record them.
type addressProvider struct {
	self Peer
	find atomic.Pointer[func(id string) string]
}

// SetAddressLookup makes Raft prefer the address that find returns for a node ID, unless that is "".
func (s *Server) SetAddressLookup(find func(id string) string) {
	s.addresses.find.Store(new(func(id string) string {
		address := find(id)
		for _, peer := range s.Peers() {
			if address == "" && peer.ID == id {
				return peer.Address
			}
		}
		return address
	}))
}

// ServerAddr implements raft.ServerAddressProvider. After an error Raft uses the address that it has.
func (a *addressProvider) ServerAddr(id raft.ServerID) (raft.ServerAddress, error) {
	if string(id) == a.self.ID {
		return raft.ServerAddress(a.self.Address), nil
	}
	if find := a.find.Load(); find != nil {
		if address := (*find)(string(id)); address != "" {
			return raft.ServerAddress(address), nil
		}
	}
	return "", errors.New("gossip does not know it")
}
