package agent

import (
	"context"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/auth/identity"
	"muster/internal/config"
	"muster/internal/consul/dns"
)

func dnsOptions(c *config.Config) dns.Options {
	d := c.DNS
	return dns.Options{
		Domain: c.Domain, AltDomain: c.AltDomain, Freshness: dns.Freshness{AllowStale: d.AllowStale, MaxStale: d.MaxStale},
		NodeTTL: d.NodeTTL, ServiceTTL: d.ServiceTTL, OnlyPassing: d.OnlyPassing, SOA: dns.SOA(d.SOA), NodeMetaTXT: d.EnableAdditionalNodeMetaTXT,
		UDPAnswerLimit: d.UDPAnswerLimit, ARecordLimit: d.ARecordLimit, EnableTruncate: d.EnableTruncate, DisableCompression: d.DisableCompression,
		Recursors: c.Recursors, RecursorTimeout: d.RecursorTimeout, RandomRecursor: d.RecursorStrategy == "random",
	}
}

func (a *Agent) dnsSource(c *config.Config) dns.Source {
	remote := dns.NewRemote(a.link, c.Server, func() (acl.Secret, string) {
		secret, slot := a.identity.Slots.Effective(identity.DNSSlot)
		return secret, string(slot)
	})
	if a.server == nil {
		return dns.NewStale(remote)
	}
	return dns.Nearest{Remote: remote, Local: dns.NewLocal(dns.LocalConfig{
		NodeName: c.NodeName, Server: a.server, Resolver: a.identity, Recorder: a.decisions,
		Caller: func(ctx context.Context) (guard.Caller, error) { return a.identity.ResolveSlot(ctx, identity.DNSSlot) },
	})}
}

func (a *Agent) startDNS(c *config.Config) error {
	logger := a.logger.Named("dns")
	a.router.Add(dns.Routes()...)
	server := dns.New(a.dnsSource(c), c.Datacenter, dnsOptions(c), logger)
	a.closers = append(a.closers, func() error {
		server.Close()
		return nil
	})
	a.reloaders = append(a.reloaders, func(c *config.Config) error {
		server.Reload(dnsOptions(c))
		return nil
	})
	for _, address := range c.DNSAddrs {
		if _, err := server.Listen(address); err != nil {
			return err
		}
		logger.Info("listening", "address", address)
	}
	return nil
}
