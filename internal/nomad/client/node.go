package client

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/pattern"
	"muster/internal/lib/version"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/client/host/cloud"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// maxMeta is the most bytes of JSON that the metadata set through the API may take.
const maxMeta = 128 << 10

// A localNode is the description of this node, which its session keeps current on the servers.
type localNode struct {
	session *nodeapi.Session
	journal *journal
	static  map[string]string // the metadata from the configuration
	current atomic.Pointer[api.Node]

	mu      sync.Mutex
	dynamic map[string]*string // the metadata set through the API, where nil hides a static key; replaced, never modified
}

// fingerprint describes the node for the first time.
func (c *Client) fingerprint() error {
	cfg := c.config
	n, err := host.Describe(cfg.Settings.Settings, cfg.AllocDir, cfg.BridgeName)
	if err != nil {
		return err
	}
	if cores := cfg.UnusableCores(); len(cores) > 0 {
		c.logger.Warn("client.reservable_cores names cores that the agent may not run on, and no task gets them", "cores", cores.String())
	}
	platform, err := cloud.Attributes(c.ctx, cfg.Cloud)
	if err != nil {
		return fmt.Errorf("client.cloud: %w", err)
	}
	maps.Copy(n.Attributes, platform)
	n.ID = c.NodeID()
	n.Name = cfg.Name
	n.Datacenter = cfg.Datacenter
	n.NodeClass = cfg.NodeClass
	n.NodePool = cfg.NodePool
	n.HTTPAddr = cfg.HTTPAddr
	n.TLSEnabled = cfg.HTTPS
	n.NodeMaxAllocs = cfg.NodeMaxAllocs
	n.Attributes["unique.advertise.address"] = cfg.HTTPAddr
	n.Attributes[nodeapi.VersionAttribute] = version.Muster
	n.Attributes[nodeapi.LevelAttribute] = store.MaxLevel.String()
	volumes := map[string]*api.HostVolumeInfo{}
	for name, volume := range cfg.HostVolumes {
		volumes[name] = &api.HostVolumeInfo{Path: volume.Path, ReadOnly: volume.ReadOnly}
		if _, err := os.Stat(volume.Path); err != nil {
			return fmt.Errorf("client.host_volume %q: %w", name, err)
		}
	}
	if len(cfg.HostVolumes) > 0 {
		n.HostVolumes = volumes
	}
	*n = withDrivers(*n, c.driverInfo(), c.diskFault())
	*n = withNetworks(*n, c.networks.Fingerprint(c.ctx))
	c.devices.FindGPUs(c.ctx)
	n.NodeResources.Devices = c.devices.Describe()
	c.resources = newResourceTracker(nodeapi.Capacity(n), cfg.Reserved.Cores.Set())
	c.meter = &host.Meter{AllocDir: cfg.AllocDir, MHzPerCore: float64(n.NodeResources.Cpu.CpuShares) / float64(n.NodeResources.Cpu.TotalCpuCores)}
	c.node = &localNode{session: nodeapi.NewSession(cfg.Link, cfg.Servers, c.logger), journal: c.journal, static: map[string]string{}}
	c.node.session.Holding = c.hasLiveAllocs
	maps.Copy(c.node.static, cfg.Meta)
	if c.node.dynamic, err = c.journal.meta(); err != nil {
		return err
	}
	c.node.publish(*n)
	return nil
}

func (s *localNode) addAttributes(more map[string]string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := *s.current.Load()
	known := n.Attributes
	n.Attributes = maps.Clone(known)
	maps.Copy(n.Attributes, more)
	if !maps.Equal(n.Attributes, known) {
		s.publish(n)
	}
}

// publish makes n, with the node's metadata, the current description. It needs s.mu once the client runs.
func (s *localNode) publish(n api.Node) {
	n.Meta = maps.Clone(s.static)
	for key, value := range s.dynamic {
		delete(n.Meta, key)
		if value != nil {
			n.Meta[key] = *value
		}
	}
	s.current.Store(&n)
	s.session.Describe(&n)
}

func (s *localNode) meta() api.NodeMetaResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	return api.NodeMetaResponse{Meta: s.current.Load().Meta, Dynamic: s.dynamic, Static: s.static}
}

var validMetaKey = pattern.New(`^[\pL\pN_-]+(\.[\pL\pN_-]+)*$`)

// setMeta changes the dynamic metadata. It unsets the keys whose value is nil.
func (s *localNode) setMeta(changes map[string]*string) error {
	if len(changes) == 0 {
		return wire.BadRequest("missing required Meta object")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := maps.Clone(s.dynamic)
	for key, value := range changes {
		_, static := s.static[key]
		switch {
		case !static && value == nil:
			delete(next, key)
		case !static && !validMetaKey.MatchString(key):
			return wire.BadRequest("%.64q is no metadata key: use words of letters, digits, dashes and underscores, joined by dots", key)
		default:
			next[key] = value
		}
	}
	encoded, err := json.Marshal(next)
	if err != nil || len(encoded) > maxMeta {
		return wire.BadRequest("a node's metadata may take at most %d bytes", maxMeta)
	}
	if err := s.journal.setMeta(encoded); err != nil {
		return err
	}
	s.dynamic = next
	s.publish(*s.current.Load())
	return nil
}
