package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"muster/internal/lib/stall"
	"muster/internal/store"
)

// Errors that say the cluster could not serve a request. Clients match on the
// text of ErrNoLeader.
var (
	ErrNoLeader = errors.New("No cluster leader") //nolint:staticcheck // Consul's wording
	// ErrNotLeader means that nothing was done, and another server may do it.
	ErrNotLeader = errors.New("this server is not the leader")
	ErrStopped   = errors.New("the server is shutting down")
	ErrBusy      = errors.New("too many writes are waiting; try again later")
	// ErrUnsure means that a write was sent and may or may not take effect.
	ErrUnsure = errors.New("the write may or may not have been committed")
)

// Consul's defaults for Config.Multiplier and Config.HoldTimeout.
const (
	DefaultMultiplier  = 5
	DefaultHoldTimeout = 7 * time.Second
)

// Config describes one server. Zero tunables take the defaults named below.
type Config struct {
	NodeID    string
	DataDir   string         // empty keeps everything in memory
	Bind      netip.AddrPort // port 0 picks a free one
	Advertise netip.AddrPort
	Bootstrap bool // start a new cluster of one if DataDir holds none
	Dialer    Dialer
	Logger    hclog.Logger

	// Multiplier (5) scales Raft's timeouts: at 1 a silent leader is replaced soonest, and a slow
	// network or disk most easily makes a live leader lose its lease. A crashWatch does not wait for them.
	Multiplier int
	// HoldTimeout (7 s) is how long a request waits for a leader.
	HoldTimeout time.Duration
	// A snapshot is taken when SnapshotThreshold (8,192) entries have accumulated,
	// which is checked every SnapshotInterval (30 s); TrailingLogs (10,240) entries are kept. See also compactBySize.
	SnapshotThreshold uint64
	SnapshotInterval  time.Duration
	TrailingLogs      uint64

	raftTimeout time.Duration // (10 s) is how long a call between servers may go without progress
}

// A Server is one member of the Raft cluster. It implements store.Log.
type Server struct {
	config     Config
	port       *port
	storage    *raftStorage
	fsm        *fsm
	raft       *raft.Raft
	batcher    *writeBatcher
	leadership leadership
	lease      readLease
	crashWatch *crashWatch
	addresses  addressProvider

	clock     stall.Clock
	stopClock func()

	featureCheck atomic.Pointer[func([]store.Feature) error]

	stop    context.CancelFunc
	stopped context.Context
	group   sync.WaitGroup
}

// Open starts a server on st. It serves no reads until Lead is called.
func Open(config Config, st *store.Store) (*Server, error) {
	config.HoldTimeout = cmp.Or(config.HoldTimeout, DefaultHoldTimeout)
	s := &Server{config: config, fsm: newFSM(st)}
	var err error
	if s.storage, err = openStorage(config.DataDir, config.Logger.Named("snapshot")); err != nil {
		return nil, err
	}
	s.storage.stopOnFailure(s.fsm.report)
	s.fsm.onLevel = func(level store.Level) {
		// An older build would still halt on the log, and the next start tries again.
		if err := s.storage.markFormat(level); err != nil {
			config.Logger.Warn("could not record the data's format version", "error", err)
		}
	}
	if s.port, err = listen(config); err != nil {
		return nil, errors.Join(fmt.Errorf("cluster port: %w", err), s.storage.close())
	}
	s.stopped, s.stop = context.WithCancel(context.Background())
	if err := s.startRaft(); err != nil {
		s.stop()
		s.port.close()
		return nil, errors.Join(fmt.Errorf("start raft: %w", err), s.storage.close())
	}
	s.port.start() // no sooner, or thousands of agents that try again and again would slow the reading of a large snapshot
	s.leadership.init()
	s.batcher = newWriteBatcher(s.raft, st, s.stopped.Done())
	s.group.Go(s.batcher.run)
	s.group.Go(s.compactBySize)
	s.stopClock = s.clock.Start()
	return s, nil
}

// Clock returns the clock for the deadlines that other agents must meet, such as a heartbeat's. It stops while this process is stalled.
func (s *Server) Clock() *stall.Clock { return &s.clock }

func (s *Server) raftConfig() *raft.Config {
	scale := time.Duration(cmp.Or(s.config.Multiplier, DefaultMultiplier))
	c := raft.DefaultConfig()
	c.LocalID = raft.ServerID(s.config.NodeID)
	c.Logger = s.config.Logger.Named("raft")
	c.HeartbeatTimeout = scale * 500 * time.Millisecond
	c.ElectionTimeout = c.HeartbeatTimeout
	c.LeaderLeaseTimeout = scale * 400 * time.Millisecond
	c.SnapshotThreshold = cmp.Or(s.config.SnapshotThreshold, 8192)
	c.SnapshotInterval = cmp.Or(s.config.SnapshotInterval, 30*time.Second)
	c.TrailingLogs = cmp.Or(s.config.TrailingLogs, 10240)
	c.ShutdownOnRemove = false
	return c
}

func (s *Server) startRaft() error {
	config := s.raftConfig()
	s.addresses.self = Peer{ID: s.ID(), Address: s.Addr()}
	connEnded := make(chan struct{}, 1)
	network := raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream:                watchedStreamLayer{raftStreamLayer{s.port.raft, s.config.Dialer}, connEnded},
		MaxPool:               3,
		Timeout:               cmp.Or(s.config.raftTimeout, 10*time.Second),
		Logger:                config.Logger,
		ServerAddressProvider: &s.addresses,
	})
	transport := transport{network, make(chan raft.RPC), s}
	err := s.adoptSeed(config, transport)
	if err == nil {
		err = s.recoverPeers(config, transport)
	}
	if err == nil {
		err = s.bootstrapAlone(config, transport)
	}
	if err == nil {
		s.raft, err = raft.NewRaft(config, s.fsm, s.storage.logs, s.storage.stable, s.storage.snapshots, transport)
	}
	if err != nil {
		return errors.Join(s.fsm.haltCause(err), transport.Close())
	}
	s.crashWatch = &crashWatch{server: s, transport: transport, connEnded: connEnded}
	s.group.Go(func() { s.crashWatch.run(s.stopped) })
	s.group.Go(func() { transport.filterRequests(s.raft, s.crashWatch, s.stopped.Done()) })
	peers := s.Peers()
	if err := s.recordOwner(peers); err != nil {
		return errors.Join(err, s.raft.Shutdown().Error())
	}
	if len(peers) == 1 && peers[0].ID == s.config.NodeID {
		return s.startElection() // a lone voter has no leader to wait for
	}
	return nil
}

// recordOwner stores the server's node ID with its data. It refuses a lone server's data under
// another ID, since Raft would then wait for ever for a vote from the old ID.
func (s *Server) recordOwner(peers []Peer) error {
	key := []byte("MusterNodeID")
	owner, _ := s.storage.stable.Get(key) // absent at first
	if string(owner) == s.config.NodeID {
		return nil
	}
	if len(peers) == 1 && peers[0].ID == string(owner) {
		return fmt.Errorf("the data belongs to the node with the ID %s, and this one has %s: set node_id to the former", owner, s.config.NodeID)
	}
	return s.storage.stable.Set(key, []byte(s.config.NodeID))
}

// startElection starts an election unless the server has heard from a leader. Raft has no call for that,
// but it checks for a leader at once when its heartbeat timeout is shortened. TestRaftElectsAtOnceWhenItsTimeoutIsShortened checks this.
func (s *Server) startElection() error {
	timing := s.raft.ReloadableConfig()
	timing.HeartbeatTimeout--
	return s.raft.ReloadConfig(timing)
}

// bootstrapAlone starts a cluster of one if the configuration asks for that and the server has no data.
func (s *Server) bootstrapAlone(config *raft.Config, transport raft.Transport) error {
	if !s.config.Bootstrap {
		return nil
	}
	alone := raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: transport.LocalAddr()}}}
	err := raft.BootstrapCluster(config, s.storage.logs, s.storage.stable, s.storage.snapshots, transport, alone)
	if errors.Is(err, raft.ErrCantBootstrap) {
		return nil
	}
	return err
}

// Store returns the state that the server replicates.
func (s *Server) Store() *store.Store { return s.fsm.store }

// Addr returns the address at which other agents reach the cluster port.
func (s *Server) Addr() string { return s.port.raft.Addr().String() }

// Failed delivers an error if the log or a snapshot cannot be applied as the other servers
// do, or the log cannot be written. The server then accepts nothing more, and must be closed.
func (s *Server) Failed() <-chan error { return s.fsm.failed }

// Append implements store.Log. It works on the leader only.
func (s *Server) Append(ctx context.Context, call store.Call) (any, error) {
	if err := s.CheckFeatures(call.Features); err != nil {
		return nil, err
	}
	return s.batcher.append(ctx, call)
}

// Stats returns Raft's own statistics, under the names that `info` prints.
func (s *Server) Stats() map[string]string { return s.raft.Stats() }

// Close stops the server and waits for everything that it started.
func (s *Server) Close() error {
	s.stop()
	err := s.raft.Shutdown().Error()
	s.group.Wait()
	s.stopClock()
	s.port.close()
	return errors.Join(err, s.storage.close())
}

// Term returns Raft's current term.
func (s *Server) Term() uint64 { return s.raft.CurrentTerm() }
