// Package consul puts together the Consul API, apart from the mesh: the catalog, keys, sessions,
// prepared queries, events, coordinates, the agent's own services and checks, and DNS.
package consul

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
	"muster/internal/consul/coordinate"
	"muster/internal/consul/diagnose"
	"muster/internal/consul/dns"
	"muster/internal/consul/event"
	"muster/internal/consul/kv"
	"muster/internal/consul/local"
	"muster/internal/consul/query"
	"muster/internal/consul/reconcile"
	"muster/internal/consul/session"
	"muster/internal/consul/txn"
	"muster/internal/ops/search"
)

// Config is what New works with.
type Config struct {
	// Vouches is reconcile.Reconciler.Vouches.
	Vouches func(serf.Member) bool

	NodeName, Datacenter string
	Server               *cluster.Server // nil on a client agent
	LAN                  *cluster.Pool
	WAN                  *cluster.Pool // nil if the agent does not gossip there
	Link                 *link.Link
	Identity             *identity.Service
	Decisions            guard.Recorder
	Events               *EventLog
	CentralConfig        catalog.CentralConfig
	Logger               hclog.Logger

	KV                 kv.Config
	MaxTxnSize         int64
	SessionTTLMin      time.Duration
	DisableCoordinates bool
	TranslateWAN       bool
	ACLs               bool
	Local              local.Config
	DNSAddrs           []netip.AddrPort
}

// Reloadable is the part of the configuration that a reload can change.
type Reloadable struct {
	Local local.Settings
	DNS   dns.Options
}

// An API is one agent's share of the Consul API: its routes, leader tasks and background work.
type API struct {
	route.Feature
	// Registry holds the agent's own services and checks.
	Registry *local.Registry
	// Diagnoser explains the faults of services.
	Diagnoser *diagnose.Services
	// SearchSources find services, instances, nodes and keys.
	SearchSources []search.Source

	dns *dns.Server
}

// New starts the agent's own checks and its DNS server, and returns the routes and leader tasks.
func New(c Config, settings Reloadable) (*API, error) {
	slotsChanged := c.Identity.Slots.Changed()
	registry, err := local.Open(c.Local, settings.Local)
	if err != nil {
		return nil, err
	}
	c.Events.registry.Store(registry)
	a := &API{Registry: registry, dns: dns.New(dnsSource(c), c.Datacenter, settings.DNS, c.Logger.Named("dns"))}
	a.Diagnoser = &diagnose.Services{NodeName: c.NodeName, Registry: registry, Identity: c.Identity, ACLs: c.ACLs, ServesDNS: len(c.DNSAddrs) > 0}
	a.SearchSources = append(catalog.SearchSources(), kv.SearchSource(c.KV))

	sessions := session.New(c.Server, c.SessionTTLMin)
	members := reconcile.Reconciler{Vouches: c.Vouches, Server: c.Server, Pool: c.LAN, Datacenter: c.Datacenter, Logger: c.Logger.Named("leader")}
	coordinates := coordinate.New(coordinate.Config{
		Server: c.Server, Pool: c.LAN, WAN: c.WAN, Link: c.Link, Datacenter: c.Datacenter, Disabled: c.DisableCoordinates,
		ProbeInterval: c.LAN.ProbeInterval(), Logger: c.Logger.Named("gossip"),
	})
	a.Feature = route.Feature{
		Routes: slices.Concat(
			catalog.Routes(c.Datacenter, c.CentralConfig),
			kv.Routes(c.KV),
			txn.Routes(txn.Config{Datacenter: c.Datacenter, MaxValueSize: c.KV.MaxValueSize, MaxBodySize: c.MaxTxnSize}),
			sessions.Routes(),
			query.Routes(c.Datacenter, c.Identity, c.Decisions),
			event.Routes(c.LAN, c.Events.Log),
			coordinates.Routes(),
			registry.Routes(),
			dns.Routes(),
		),
		LeaderTasks: []cluster.LeaderTask{members.LeaderTask(), sessions.LeaderTask(), coordinates.LeaderTask()},
		Background: []func(context.Context){
			coordinates.Report,
			func(ctx context.Context) { c.Link.FollowServers(ctx, registry.Resync) },
			func(ctx context.Context) { resyncOnNewTokens(ctx, registry, c.Identity.Slots, slotsChanged) },
		},
		Close: a.close,
	}
	for _, address := range c.DNSAddrs {
		if _, err := a.dns.Listen(address); err != nil {
			return nil, errors.Join(err, a.close())
		}
		c.Logger.Named("dns").Info("listening", "address", address)
	}
	return a, nil
}

// Reload applies new settings. If it returns an error, nothing has changed.
func (a *API) Reload(settings Reloadable) error {
	if err := a.Registry.Reload(settings.Local); err != nil {
		return err
	}
	a.dns.Reload(settings.DNS)
	return nil
}

func (a *API) close() error {
	a.dns.Close()
	a.Registry.Close()
	return nil
}

// resyncOnNewTokens syncs the agent's entries after each change to its token slots, since some may have lacked a token.
func resyncOnNewTokens(ctx context.Context, registry *local.Registry, slots *identity.Slots, changed <-chan struct{}) {
	for {
		select {
		case <-changed:
			changed = slots.Changed()
			registry.Resync()
		case <-ctx.Done():
			return
		}
	}
}

// dnsSource returns where DNS answers come from: a server's own state if that will do, and otherwise another server.
func dnsSource(c Config) dns.Source {
	remote := dns.NewRemote(c.Link, c.Server != nil, func() (acl.Secret, string) {
		secret, slot := c.Identity.Slots.Effective(identity.DNSSlot)
		return secret, string(slot)
	})
	if c.TranslateWAN {
		remote.TranslateOutside = c.Datacenter
	}
	if c.Server == nil {
		return dns.NewStale(remote)
	}
	return dns.Nearest{Remote: remote, Local: dns.NewLocal(dns.LocalConfig{
		NodeName: c.NodeName, Server: c.Server, Resolver: c.Identity, Recorder: c.Decisions,
		Caller: func(ctx context.Context) (guard.Caller, error) { return c.Identity.ResolveSlot(ctx, identity.DNSSlot) },
	})}
}
