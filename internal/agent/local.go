package agent

import (
	"context"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/config"
	"muster/internal/consul/catalog"
	"muster/internal/consul/local"
	"muster/internal/lib/version"
	"muster/internal/ops/member"
)

// startLocal runs the agent's own services and checks.
func (a *Agent) startLocal(c *config.Config) error {
	var dir string
	if c.DataDir != "" {
		dir = filepath.Join(c.DataDir, "local")
	}
	exposed := slices.ContainsFunc(slices.Concat(c.HTTPAddrs, c.HTTPSAddrs), func(addr netip.AddrPort) bool { return !addr.Addr().IsLoopback() })
	slots := a.identity.Slots
	changed := slots.Changed()
	registry, err := local.Open(local.Config{
		NodeName: c.NodeName, Datacenter: c.Datacenter, Dir: dir, Logger: a.logger.Named("local"), CheckTLS: a.checkSettings(c),
		Link: a.link, SidecarPorts: local.PortRange{Min: c.Ports.SidecarMin, Max: c.Ports.SidecarMax},
		FileToken: func() acl.Secret { return slots.Get(identity.RegistrationSlot) },
		Scripts:   local.ScriptPolicy{Enabled: c.EnableScriptChecks, Guarded: c.Dev || !exposed || c.ACL.Enabled && c.ACL.DefaultPolicy == "deny"},
	}, a.localSettings(c))
	if err != nil {
		return err
	}
	a.closers = append(a.closers, func() error {
		registry.Close()
		return nil
	})
	a.reloaders = append(a.reloaders, func(c *config.Config) error { return registry.Reload(a.localSettings(c)) })
	a.afterRestore = append(a.afterRestore, registry.Resync)
	a.group.Go(func() { a.link.FollowServers(a.ctx, registry.Resync) })
	if a.server == nil {
		a.group.Go(func() { member.Rejoin(a.ctx, a.pool, a.link) })
	}
	a.localServices.Store(new(registry.Services))
	a.registry = registry
	a.router.Add(registry.Routes()...)
	a.router.Add(route.EpochRoute())
	a.spawn(func(ctx context.Context) error {
		for {
			select {
			case <-changed:
				changed = slots.Changed()
				registry.Resync()
			case <-ctx.Done():
				return nil
			}
		}
	})
	return nil
}

func (a *Agent) localSettings(c *config.Config) local.Settings {
	meta := map[string]string{"consul-network-segment": "", "consul-version": version.Consul} // clients expect both
	maps.Copy(meta, c.NodeMeta)
	return local.Settings{
		Node: catalog.Node{
			ID: a.nodeID, Node: c.NodeName, Address: c.AdvertiseAddr.String(), Datacenter: c.Datacenter,
			TaggedAddresses: c.TaggedAddresses, Meta: meta, Locality: c.Locality,
		},
		Services: c.Services, Checks: c.Checks,
		OutputMaxSize: c.CheckOutputMaxSize, DiscardOutput: c.DiscardCheckOutput, UpdateInterval: c.CheckUpdateInterval,
	}
}
