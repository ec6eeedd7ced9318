package client

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/lib/version"
	"muster/internal/nomad/client/host"
	"muster/internal/nomad/nodeapi"
	"muster/internal/store"
)

// maxMeta is the most bytes of JSON that the metadata set through the API may take.
const maxMeta = 128 << 10

// self is what the node says of itself.
type self struct {
	session *nodeapi.Session
	journal *journal
	static  map[string]string
	node    atomic.Pointer[api.Node]

	mu      sync.Mutex
	dynamic map[string]*string // nil hides a static key; replaced, never modified
}

func (r *Runner) describe() error {
	c := r.config
	n, err := host.Describe(c.Settings.Settings, c.AllocDir)
	if err != nil {
		return err
	}
	n.ID, n.Name, n.Datacenter, n.NodeClass, n.NodePool = r.NodeID(), c.Name, c.Datacenter, c.NodeClass, c.NodePool
	n.HTTPAddr, n.TLSEnabled, n.NodeMaxAllocs = c.HTTPAddr, c.HTTPS, c.NodeMaxAllocs
	n.Attributes["unique.advertise.address"] = c.HTTPAddr
	n.Attributes[nodeapi.VersionAttribute], n.Attributes[nodeapi.LevelAttribute] = version.Muster, store.MaxLevel.String()
	volumes := map[string]*api.HostVolumeInfo{}
	for name, volume := range c.HostVolumes {
		volumes[name] = &api.HostVolumeInfo{Path: volume.Path, ReadOnly: volume.ReadOnly}
		if _, err := os.Stat(volume.Path); err != nil {
			return fmt.Errorf("client.host_volume %q: %w", name, err)
		}
	}
	if len(c.HostVolumes) > 0 {
		n.HostVolumes = volumes
	}
	*n = withDrivers(*n, r.driverInfo(), r.diskFault())
	r.room = newRoom(nodeapi.Capacity(n))
	r.meter = &host.Meter{AllocDir: c.AllocDir, MHzPerCore: float64(n.NodeResources.Cpu.CpuShares) / float64(n.NodeResources.Cpu.TotalCpuCores)}
	r.self = &self{session: nodeapi.NewSession(c.Link, c.Servers, r.logger), journal: r.journal, static: map[string]string{}}
	r.self.session.Holding = r.holding
	maps.Copy(r.self.static, c.Meta)
	if r.self.dynamic, err = r.journal.meta(); err != nil {
		return err
	}
	r.self.publish(*n)
	return nil
}

func (r *Runner) driverInfo() map[string]*api.DriverInfo {
	all := map[string]*api.DriverInfo{}
	for name := range r.drivers {
		all[name] = &api.DriverInfo{HealthDescription: "disabled"}
		if d, err := r.enabled(name); err == nil {
			all[name] = d.Info()
		}
	}
	return all
}

// withDrivers returns n with those drivers and their attributes. A driver that has been detected keeps its
// attributes while it is away, so that no constraint on them stops a task. With a fault, none is healthy.
func withDrivers(n api.Node, drivers map[string]*api.DriverInfo, fault string) api.Node {
	n.Drivers, n.Attributes = map[string]*api.DriverInfo{}, maps.Clone(n.Attributes)
	delete(n.Attributes, nodeapi.FaultAttribute)
	if fault != "" {
		n.Attributes[nodeapi.FaultAttribute] = fault
	}
	for name, info := range drivers {
		n.Drivers[name] = new(*info)
		if info.Detected {
			maps.Copy(n.Attributes, info.Attributes)
			n.Attributes["driver."+name] = "1"
		}
		if info.Healthy && fault != "" {
			n.Drivers[name].Healthy, n.Drivers[name].HealthDescription = false, "The node cannot start tasks: "+fault
		}
	}
	return n
}

// watchDrivers tells the servers of a driver that comes or goes, and of a disk that fills or is freed.
func (r *Runner) watchDrivers(ctx context.Context) {
	same := func(a, b *api.DriverInfo) bool {
		return a.Detected == b.Detected && a.Healthy == b.Healthy && a.HealthDescription == b.HealthDescription && maps.Equal(a.Attributes, b.Attributes)
	}
	for s := r.self; sleep(ctx, time.Second); {
		drivers, fault := r.driverInfo(), r.diskFault()
		s.mu.Lock()
		before := s.node.Load()
		now := withDrivers(*before, drivers, fault)
		changed := fault != before.Attributes[nodeapi.FaultAttribute]
		if changed || !maps.EqualFunc(now.Drivers, before.Drivers, same) {
			s.publish(now)
		}
		s.mu.Unlock()
		if changed && fault != "" {
			r.logger.Error("the node cannot start tasks, and takes no more", "reason", fault)
		} else if changed {
			r.logger.Info("the node can start tasks again")
		}
	}
}

func (s *self) publish(n api.Node) {
	n.Meta = maps.Clone(s.static)
	for key, value := range s.dynamic {
		if delete(n.Meta, key); value != nil {
			n.Meta[key] = *value
		}
	}
	s.node.Store(&n)
	s.session.Describe(&n)
}

func (s *self) meta() api.NodeMetaResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	return api.NodeMetaResponse{Meta: s.node.Load().Meta, Dynamic: s.dynamic, Static: s.static}
}

var validMetaKey = regexp.MustCompile(`^[\pL\pN_-]+(\.[\pL\pN_-]+)*$`)

// setMeta unsets the keys whose value is nil.
func (s *self) setMeta(changes map[string]*string) error {
	if len(changes) == 0 {
		return wire.BadRequest("missing required Meta object")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := maps.Clone(s.dynamic)
	for key, value := range changes {
		if _, static := s.static[key]; value == nil && !static {
			delete(next, key)
		} else if next[key] = value; !static && !validMetaKey.MatchString(key) {
			return wire.BadRequest("%.64q is no metadata key: use words of letters, digits, dashes and underscores, joined by dots", key)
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
	s.publish(*s.node.Load())
	return nil
}
