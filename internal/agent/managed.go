package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/auth/enrol"
	"muster/internal/auth/identity"
	"muster/internal/config"
	"muster/internal/ops/join"
)

// openCredentials returns nil unless the agent's cluster is managed.
func openCredentials(c *config.Config) (*enrol.Credentials, error) {
	if !c.Membership.Managed {
		return nil, nil
	}
	credentials, err := enrol.Open(c.DataDir, c.AdvertiseAddr, c.Membership)
	if err != nil {
		return nil, err
	}
	id := credentials.Identity()
	if id.Name != c.NodeName || id.Server != c.Server || id.Bundle.Datacenter != c.Datacenter {
		return nil, fmt.Errorf("this machine joined with node_name = %q, server = %t and datacenter = %q: set those back, or evict it and join again",
			id.Name, id.Server, id.Bundle.Datacenter)
	}
	return credentials, nil
}

// startFollower gets the keys that the agent lacks, before it opens its ports.
func (a *Agent) startFollower(c *config.Config) error {
	finder, err := join.New(c.RetryJoin, c.RetryJoinLookups)
	if err != nil {
		return err
	}
	a.follower = &enrol.Follower{Credentials: a.credentials, TLS: a.tls.dialer.TLS, Logger: a.logger.Named("cluster")}
	a.follower.LookUp = func(ctx context.Context) (clusterPorts []string) {
		found, _ := finder.Find(ctx, c.Gossip.Advertise.Port()) // retry_join logs what fails
		for _, address := range found {
			host, _, _ := net.SplitHostPort(address)
			clusterPorts = append(clusterPorts, net.JoinHostPort(host, strconv.Itoa(c.Ports.Server)))
		}
		return clusterPorts
	}
	a.follower.Start(a.ctx)
	return nil
}

// addMembership adds the routes of `muster cluster`, which an agent has whether or not its cluster is managed.
func (a *Agent) addMembership(c *config.Config) {
	m := &a.cluster
	m.machines = enrol.New(enrol.Config{
		Settings: c.Membership, Server: m.server, Pool: m.pool, Own: a.credentials, Scheduler: c.Scheduler != nil,
		RemovePeer: m.autopilot.Expel, Logger: a.logger.Named("cluster"),
	})
	m.autopilot.MayBePeer = m.machines.MayBePeer
	a.add(a.router, route.Feature{Routes: m.machines.Routes(), LeaderTasks: m.machines.LeaderTasks()})
}

// followLeader keeps the agent's keys current. If the machine is evicted, it stops the tasks and then ends the agent.
func (a *Agent) followLeader(ctx context.Context) error {
	var dnsToken acl.Secret
	apply := func() {
		if token := acl.Secret(a.credentials.Identity().Bundle.DNSToken); token != dnsToken {
			dnsToken = token
			a.auth.identity.Slots.Provide(identity.DNSSlot, token)
		}
		a.cluster.pool.Exclude(a.credentials.EvictedNodes())
		if err := a.cluster.pool.SetKeys(a.credentials.GossipKeys()); err != nil {
			a.logger.Error("could not use the new gossip keys", "error", err)
		}
	}
	apply() // what the last run saved counts while the servers are away
	err := a.follower.Run(ctx, a.cluster.server, a.cluster.directory.Servers, apply)
	if errors.Is(err, enrol.ErrEvicted) && a.nomad != nil && a.nomad.client.Busy() {
		a.logger.Error("this machine was evicted, and stops its tasks")
		a.nomad.client.StopAll(ctx)
	}
	return err
}
