package agent

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/serf/serf"

	"muster/internal/auth/doctor"
	"muster/internal/auth/identity"
	"muster/internal/config"
	"muster/internal/lib/version"
	"muster/internal/mesh/ca"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/node"
	"muster/internal/ops/member"
	"muster/internal/ops/upgrade"
	"muster/internal/store"
)

func (a *Agent) addDoctor(c *config.Config) error {
	self := doctor.Agent{Name: c.NodeName, Gossips: a.pool != nil, Server: c.Server, Version: version.Muster, Level: store.MaxLevel}
	if c.Scheduler != nil && c.Scheduler.Client.Enabled {
		self.NodeID = a.nomad.link.NodeName
	}
	if !self.Gossips {
		self.Name = c.Scheduler.Name
	}
	service := doctor.New(doctor.Config{Self: self, Server: a.server, Facts: a.facts, Cluster: a.clusterFacts})
	if a.link != nil {
		a.addRoutes(service.Routes(a.link))
	}
	if a.nomad.router != nil {
		a.nomad.router.Add(service.Routes(a.nomad.link)...)
	}
	if a.server == nil {
		a.group.Go(func() { service.Report(a.ctx, a.ownLink()) })
	}
	return nil
}

func (a *Agent) facts(ctx context.Context) doctor.Facts {
	c := a.config.Load()
	f := doctor.Facts{
		Now: time.Now(), Server: c.Server, NomadOnly: c.NomadOnly, ACLs: c.ACL.Enabled, AllowByDefault: c.ACL.DefaultPolicy == "allow",
		TLS: c.TLS, Certificates: a.dialer.TLS.Load().Certificates(),
		PlainGossip: a.pool != nil && (!a.pool.EncryptionEnabled() || !c.EncryptVerifyIncoming || !c.EncryptVerifyOutgoing),
	}
	f.KeyedPort = c.HasGossipKey && c.EncryptVerifyIncoming
	if holders := a.plainText.Holders(); holders != nil && !c.TLS.Cluster.VerifyIncoming {
		f.NeedPlainText = upgrade.List(holders)
	}
	if issued := a.autoEncrypt.Own.Load(); issued != nil {
		f.Issued = issued.Leaf
	}
	if s := c.Scheduler; s != nil && !s.HTTPS {
		f.PlainNomad = s.HTTPAddrs
	}
	if c.Scheduler != nil && c.Server {
		f.NomadAnonymous = new(a.identity.Nomad.Anonymous(ctx))
	}
	f.NodeFault = a.nomad.runner.Fault()
	if c.Scheduler != nil && c.Server {
		for _, n := range a.nomad.half.Heartbeats.Waiting(a.State()) {
			f.WaitingNodes = append(f.WaitingNodes, n.Name)
		}
	}
	if c.Server && a.server.Leading() && a.identity.LimitsJobs() {
		for _, j := range job.Unlimited(a.State()) {
			f.UnlimitedJobs = append(f.UnlimitedJobs, j.Namespace+"/"+j.ID)
		}
	}
	if c.NomadOnly {
		return f
	}
	f.ServesDNS, f.PlainHTTP = len(c.DNSAddrs) > 0, c.HTTPAddrs
	f.Slots = slices.DeleteFunc(a.identity.Occupants(ctx), func(o identity.Occupant) bool { return o.From == "" })
	if !slices.ContainsFunc(f.Slots, func(o identity.Occupant) bool { return o.Slot == identity.DefaultSlot }) {
		f.Anonymous = new(a.identity.Anonymous(ctx))
	}
	for _, refused := range a.registry.Refused() {
		f.Stuck = append(f.Stuck, doctor.Stuck(refused))
	}
	if c.Server {
		if status := a.replicator.Status(); status.Failing() {
			f.ReplicationFault = status.LastErrorMessage
		}
	}
	if c.Server && c.Connect.Enabled {
		f.MeshRoot = ca.RootExpiry(a.server.Store().Snapshot())
	}
	return f
}

func (a *Agent) clusterFacts(ctx context.Context) (view doctor.Cluster) {
	names := map[string]string{} // by node ID
	for _, m := range a.pool.Members() {
		profile := member.ProfileOf(m)
		if names[profile.NodeID] = m.Name; m.Status == serf.StatusAlive {
			view.Agents = append(view.Agents, doctor.Agent{Name: m.Name, Gossips: true, Server: profile.Server, Version: profile.Version})
		}
	}
	for n := range node.Table.Scan(a.server.Store().Snapshot(), "") {
		if n.Up() {
			view.Agents = append(view.Agents, doctor.Agent{Name: n.Name, NodeID: n.ID, Version: n.Version()})
		}
	}
	peers := a.server.Peers()
	answers := a.quorum.Answers(ctx, peers)
	for _, peer := range peers {
		if peer.Voter {
			view.Voters = append(view.Voters, doctor.Voter{Name: cmp.Or(names[peer.ID], peer.Address), Answers: answers[peer.ID]})
		}
	}
	view.Upgrade = new(a.levels.Status())
	view.HasLeader = a.server.Leader() != ""
	return view
}
