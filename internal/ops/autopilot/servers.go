package autopilot

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/serf/serf"

	"muster/internal/cluster"
	"muster/internal/ops/member"
)

// A server is a server as gossip describes it.
type server struct {
	member.Profile
	Name, Address, ConsulVersion string
	Status                       serf.MemberStatus
}

func (s server) alive() bool { return s.Status == serf.StatusAlive }

// A serverList lists the datacenter's servers. It reads the pool once per change of membership.
type serverList struct {
	pool       *cluster.Pool
	datacenter string

	mu       sync.Mutex
	outdated <-chan struct{}
	servers  []server
}

// all returns the servers in order of node ID. Of entries with the same ID, the one with the highest member.StatusRank comes first. The slice is shared.
func (r *serverList) all() []server {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.outdated:
	default:
		if r.outdated != nil {
			return r.servers
		}
	}
	r.outdated = r.pool.Changed()
	r.servers = nil
	for _, m := range r.pool.Members() {
		if profile := member.ProfileOf(m); profile.Server && profile.Datacenter == r.datacenter {
			version, _, _ := strings.Cut(m.Tags["build"], ":")
			status := m.Status
			if status == serf.StatusLeaving { // the member may yet refute that it is leaving, and serf raises no event for either step
				status = serf.StatusAlive
			}
			r.servers = append(r.servers, server{profile, m.Name, net.JoinHostPort(m.Addr.String(), strconv.Itoa(profile.Port)), version, status})
		}
	}
	slices.SortStableFunc(r.servers, func(a, b server) int {
		return cmp.Or(cmp.Compare(a.NodeID, b.NodeID), cmp.Compare(member.StatusRank(b.Status), member.StatusRank(a.Status)))
	})
	return r.servers
}

func (r *serverList) alive() []server {
	return slices.DeleteFunc(slices.Clone(r.all()), func(s server) bool { return !s.alive() })
}

// find returns the first entry with that ID, or the zero server.
func (r *serverList) find(id string) server {
	for _, s := range r.all() {
		if s.NodeID == id {
			return s
		}
	}
	return server{}
}

// locate returns the address of the live server with that ID, or "" if gossip knows none or several.
func (m *Manager) locate(id string) (address string) {
	for _, s := range m.servers.all() {
		if s.NodeID == id && s.alive() {
			if address != "" {
				return ""
			}
			address = s.Address
		}
	}
	return address
}
