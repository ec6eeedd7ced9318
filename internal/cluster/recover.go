package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"github.com/hashicorp/raft"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"muster/internal/store"
)

const maxPeersFile = 1 << 20

// recoverPeers replaces Raft's configuration with the one in raft/peers.json, if
// there is such a file, and then removes it. Everything in the log counts as committed.
func (s *Server) recoverPeers(config *raft.Config, transport raft.Transport) error {
	if s.config.DataDir == "" {
		return nil
	}
	path := filepath.Join(s.config.DataDir, "raft", "peers.json")
	peers, err := readPeers(path, config.LocalID)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if exists, err := raft.HasExistingState(s.storage.logs, s.storage.stable, s.storage.snapshots); err == nil && !exists {
		return fmt.Errorf("%s: this server has no data to recover: remove the file, and let it join the recovered servers", path)
	}
	// Raft replays the log to make a snapshot, which the real store then loads at the start.
	scratch := newFSM(store.New())
	scratch.recovering = true
	if err := raft.RecoverCluster(config, scratch, s.storage.logs, s.storage.stable, s.storage.snapshots, transport, peers); err != nil {
		return fmt.Errorf("recover from %s: %w", path, scratch.haltCause(err))
	}
	if err := os.Remove(path); err != nil {
		return fmt.Errorf("the peers were recovered, but the file must go before the server can start: %w", err)
	}
	s.config.Logger.Warn("recovered the Raft configuration from peers.json, and removed the file", "servers", len(peers.Servers))
	return nil
}

func readPeers(path string, self raft.ServerID) (raft.Configuration, error) {
	file, err := os.Open(path)
	if err != nil {
		return raft.Configuration{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxPeersFile+1))
	if err != nil {
		return raft.Configuration{}, err
	}
	peers, offset, err := parsePeers(text, self)
	if err != nil {
		return peers, fmt.Errorf("%s:%d: %w", path, 1+bytes.Count(text[:offset], []byte("\n")), err)
	}
	return peers, nil
}

var errPeersShape = errors.New(`expected a list such as [{"id": "<node ID>", "address": "10.0.0.1:8300", "non_voter": false}]`)

// parsePeers reads the format of Raft protocol 3. With an error, offset is the error's position in text.
func parsePeers(text []byte, self raft.ServerID) (peers raft.Configuration, offset int, err error) {
	if len(text) > maxPeersFile {
		return peers, 0, fmt.Errorf("the file is larger than %d bytes", maxPeersFile)
	}
	var entries []json.RawMessage
	err = json.Unmarshal(text, &entries)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return peers, max(int(syntax.Offset)-1, 0), err
	} else if err != nil || len(entries) == 0 {
		return peers, 0, errPeersShape
	}
	next := 0
	for _, entry := range entries {
		offset = next + bytes.Index(text[next:], entry)
		next = offset + len(entry)
		server, err := parsePeer(entry)
		if err != nil {
			return peers, offset, err
		}
		if slices.ContainsFunc(peers.Servers, func(s raft.Server) bool { return s.ID == server.ID || s.Address == server.Address }) {
			return peers, offset, errors.New("an earlier server has the same id or address")
		}
		peers.Servers = append(peers.Servers, server)
	}
	if !slices.ContainsFunc(peers.Servers, func(s raft.Server) bool { return s.ID == self }) {
		return peers, 0, fmt.Errorf("the list lacks this server, whose id is %s", self)
	}
	if !slices.ContainsFunc(peers.Servers, func(s raft.Server) bool { return s.Suffrage == raft.Voter }) {
		return peers, 0, errors.New("at least one server must be a voter")
	}
	return peers, 0, nil
}

func parsePeer(entry json.RawMessage) (server raft.Server, err error) {
	if entry[0] != '{' {
		return server, errPeersShape
	}
	var peer struct {
		ID       string `json:"id"`
		Address  string `json:"address"`
		NonVoter bool   `json:"non_voter"`
	}
	decoder := json.NewDecoder(bytes.NewReader(entry))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&peer)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return server, fmt.Errorf("%s cannot be a %s", wrong.Field, wrong.Value)
	} else if err != nil {
		return server, err
	}
	id, err := uuid.Parse(peer.ID)
	if err != nil {
		return server, fmt.Errorf("id %.64q is not a node ID: copy it from that server's node-id file", peer.ID)
	}
	address, err := netip.ParseAddrPort(peer.Address)
	if err != nil || address.Port() == 0 {
		return server, fmt.Errorf("address %.64q is not an IP address with the server port, such as 10.0.0.1:8300", peer.Address)
	}
	server = raft.Server{ID: raft.ServerID(id.String()), Address: raft.ServerAddress(address.String())}
	if peer.NonVoter {
		server.Suffrage = raft.Nonvoter
	}
	return server, nil
}
