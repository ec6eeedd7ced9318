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

// A server is what gossip says of one.
type server struct {
	member.Profile
	Name, Address, ConsulVersion string
	Status                       serf.MemberStatus
}

func (s server) alive() bool { return s.Status == serf.StatusAlive }

// A roster lists the datacenter's servers. It reads the pool once per change of membership.
type roster struct {
	pool       *cluster.Pool
	datacenter string

	mu       sync.Mutex
	outdated <-chan struct{}
	servers  []server
}

// all returns the servers by node ID and, where entries share one, the liveliest first. The slice is shared.
func (r *roster) all() []server {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.outdated:
	default:
		if r.outdated != nil {
			return r.servers
		}
	}
	r.outdated, r.servers = r.pool.Changed(), nil
	for _, m := range r.pool.Members() {
		if profile := member.ProfileOf(m); profile.Server && profile.Datacenter == r.datacenter {
			version, _, _ := strings.Cut(m.Tags["build"], ":")
			status := m.Status
			if status == serf.StatusLeaving { // it may yet refute that, and neither step raises an event
				status = serf.StatusAlive
			}
			r.servers = append(r.servers, server{profile, m.Name, net.JoinHostPort(m.Addr.String(), strconv.Itoa(profile.Port)), version, status})
		}
	}
	slices.SortStableFunc(r.servers, func(a, b server) int {
		return cmp.Or(cmp.Compare(a.NodeID, b.NodeID), cmp.Compare(member.Liveliness(b.Status), member.Liveliness(a.Status)))
	})
	return r.servers
}

func (r *roster) alive() []server {
	return slices.DeleteFunc(slices.Clone(r.all()), func(s server) bool { return !s.alive() })
}

// find returns the liveliest entry with that ID, or one with no status.
func (r *roster) find(id string) server {
	for _, s := range r.all() {
		if s.NodeID == id {
			return s
		}
	}
	return server{}
}

// locate returns where gossip has a live server, or "" if it has none or several with that ID.
func (k *Keeper) locate(id string) (address string) {
	for _, s := range k.roster.all() {
		if s.NodeID == id && s.alive() {
			if address != "" {
				return ""
			}
			address = s.Address
		}
	}
	return address
}
