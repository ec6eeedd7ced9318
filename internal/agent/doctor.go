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
	"muster/internal/nomad/server/diagnose"
	"muster/internal/nomad/server/job"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/member"
	"muster/internal/ops/upgrade"
	"muster/internal/store"
)

// addDoctor adds the doctor's routes to each API. The facts that it reports must not be gathered until the agent has started.
func (a *Agent) addDoctor(c *config.Config) *doctor.Service {
	self := doctor.Agent{Name: c.NodeName, Gossips: a.cluster.pool != nil, Server: c.Server, Version: version.Muster, Level: store.MaxLevel}
	if c.Scheduler != nil && c.Scheduler.Client.Enabled {
		self.NodeID = a.nomad.link.NodeName
	}
	if !self.Gossips {
		self.Name = c.Scheduler.Name
	}
	service := doctor.New(doctor.Config{Self: self, Server: a.cluster.server, Facts: a.facts, Cluster: a.clusterFacts})
	if a.cluster.link != nil {
		a.addConsulRoutes(service.Routes(a.cluster.link))
	}
	if a.nomad != nil {
		a.nomad.router.Add(service.Routes(a.nomad.link)...)
	}
	return service
}

func (a *Agent) facts(ctx context.Context) doctor.Facts {
	c := a.config.Load()
	f := doctor.Facts{
		Now: time.Now(), Server: c.Server, NomadOnly: c.NomadOnly, ACLs: c.ACL.Enabled, AllowByDefault: c.ACL.DefaultPolicy == "allow",
		TLS: c.TLS, Certificates: a.tls.dialer.TLS.Load().Certificates(),
		PlainGossip: a.cluster.pool != nil && (!a.cluster.pool.EncryptionEnabled() || !c.EncryptVerifyIncoming || !c.EncryptVerifyOutgoing),
	}
	f.KeyedPort = c.HasGossipKey && c.EncryptVerifyIncoming
	if holders := a.cluster.plainText.OldAgents(); holders != nil && !c.TLS.Cluster.VerifyIncoming {
		f.NeedPlainText = upgrade.List(holders)
	}
	if issued := a.tls.autoEncrypt.Own.Load(); issued != nil {
		f.Issued = issued.Leaf
	}
	if a.credentials != nil {
		f.Issued = a.credentials.Certificate().Leaf
	}
	if s := c.Scheduler; s != nil && !s.HTTPS {
		f.PlainNomad = s.HTTPAddrs
	}
	if c.Scheduler != nil && c.Server {
		f.NomadAnonymous = new(a.auth.identity.Nomad.Anonymous(ctx))
		for _, n := range a.nomad.scheduler.Heartbeats.Waiting(a.State()) {
			f.WaitingNodes = append(f.WaitingNodes, n.Name)
		}
	}
	if c.Scheduler != nil {
		f.NodeFault = a.nomad.client.Fault()
	}
	if c.Server && a.cluster.server.Leading() && a.auth.logins.LimitsJobs() {
		for _, j := range job.Unlimited(a.State()) {
			f.UnlimitedJobs = append(f.UnlimitedJobs, j.Namespace+"/"+j.ID)
		}
	}
	if c.Server && a.cluster.server.Leading() {
		f.Backups = a.backups.Status()
		f.StuckJobs, f.CrashingJobs = diagnose.Survey(a.State(), f.Now)
	}
	if c.NomadOnly {
		return f
	}
	f.ServesDNS = len(c.DNSAddrs) > 0
	f.PlainHTTP = c.HTTPAddrs
	f.Slots = slices.DeleteFunc(a.auth.identity.SlotStatuses(ctx), func(o identity.SlotStatus) bool { return o.From == "" })
	if !slices.ContainsFunc(f.Slots, func(o identity.SlotStatus) bool { return o.Slot == identity.DefaultSlot }) {
		f.Anonymous = new(a.auth.identity.Anonymous(ctx))
	}
	for _, refused := range a.consul.Registry.Refused() {
		f.Stuck = append(f.Stuck, doctor.Stuck(refused))
	}
	if c.Server {
		if status := a.consul.replicator.Status(); status.Failing() {
			f.ReplicationFault = status.LastErrorMessage
		}
	}
	if c.Server && c.Connect.Enabled {
		f.MeshRoot = ca.RootExpiry(a.cluster.server.Store().Snapshot())
	}
	return f
}

func (a *Agent) clusterFacts(ctx context.Context) (view doctor.Cluster) {
	names := map[string]string{} // by node ID
	for _, m := range a.cluster.pool.Members() {
		profile := member.ProfileOf(m)
		names[profile.NodeID] = m.Name
		if m.Status == serf.StatusAlive {
			view.Agents = append(view.Agents, doctor.Agent{Name: m.Name, Gossips: true, Server: profile.Server, Version: profile.Version})
		}
	}
	for n := range state.Nodes.Scan(a.cluster.server.Store().Snapshot(), "") {
		if n.Up() {
			view.Agents = append(view.Agents, doctor.Agent{Name: n.Name, NodeID: n.ID, Version: n.Version()})
		}
	}
	peers := a.cluster.server.Peers()
	answers := a.cluster.autopilot.Answers(ctx, peers)
	for _, peer := range peers {
		if peer.Voter {
			view.Voters = append(view.Voters, doctor.Voter{Name: cmp.Or(names[peer.ID], peer.Address), Answers: answers[peer.ID]})
		}
	}
	view.Upgrade = new(a.cluster.levels.Status())
	view.HasLeader = a.cluster.server.Leader() != ""
	return view
}
