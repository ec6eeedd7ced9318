package agent

import (
	"fmt"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/auth/audit"
	"muster/internal/auth/decisions"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/auth/usage"
	"muster/internal/config"
	"muster/internal/lib/logging"
	"muster/internal/nomad/server/keys"
)

// accessControl is what both APIs use to find callers, and to record what ACLs did.
type accessControl struct {
	identity  *identity.Service
	logins    *login.Service
	decisions *decisions.Log
	usage     *usage.Tracker
}

func (a *Agent) openAccessControl(c *config.Config) (*accessControl, error) {
	tracker := usage.NewTracker(a.cluster.server, a.ownLink())
	tracker.Others = a.otherAgents
	settings := identity.Config{
		Enabled: c.ACL.Enabled, AllowByDefault: c.ACL.DefaultPolicy == "allow", DownPolicy: c.ACL.DownPolicy, TokenTTL: c.ACL.TokenTTL,
		Link: a.ownLink(), Primary: a.linkToPrimary(c), UsageRecorder: tracker.Recorder, Logger: a.logger.Named("acl"),
		NodeName: c.NodeName, Datacenter: c.Datacenter, DataDir: c.DataDir, NomadOnly: c.NomadOnly,
		InitialManagement: c.ACL.Tokens.InitialManagement, InitialManagementIfNew: c.ACL.InitialManagementIfNew,
		Tokens: slotTokens(c.ACL.Tokens), PersistTokens: c.ACL.EnableTokenPersistence, Logins: login.Lookup{Scheduler: keys.Workloads{}},
	}
	if a.credentials != nil && a.credentials.IsFirstServer() {
		settings.InitialManagement = acl.Secret(a.credentials.Identity().ManagementToken)
	}
	if s := c.Scheduler; s != nil {
		tracker.NodeID = a.nomad.link.NodeName
		settings.MinTTL = s.TokenMinTTL
		settings.MaxTTL = s.TokenMaxTTL
		settings.Workloads = keys.Rights
	}
	service, err := identity.New(settings, a.cluster.server)
	if err != nil {
		return nil, err
	}
	logins := login.New(login.Config{
		Enabled: c.ACL.Enabled, Datacenter: c.Datacenter, Secondary: settings.Primary != nil, RunsScheduler: c.Scheduler != nil, NomadOnly: c.NomadOnly,
		Identity: service, Server: a.cluster.server, Scheduler: keys.Workloads{}, Logger: settings.Logger,
		MinTTL: settings.MinTTL, MaxTTL: settings.MaxTTL,
	})
	return &accessControl{identity: service, logins: logins, usage: tracker, decisions: decisions.NewLog(c.NodeName, !c.Server, a.logger.Named("acl"))}, nil
}

// explanationRoutes are Muster's own routes about decisions and tokens, which both APIs have. servers is that API's link.
func (a *Agent) explanationRoutes(servers *link.Link) []route.Route {
	return slices.Concat(
		decisions.Routes(a.auth.decisions, servers, a.cluster.server),
		a.auth.decisions.NodeRoutes(),
		usage.Routes(a.auth.identity, a.auth.logins, a.auth.usage),
	)
}

func slotTokens(t config.Tokens) map[identity.Slot]acl.Secret {
	return map[identity.Slot]acl.Secret{
		identity.DefaultSlot: t.Default, identity.AgentSlot: t.Agent, identity.RecoverySlot: t.AgentRecovery,
		identity.DNSSlot: t.DNS, identity.ReplicationSlot: t.Replication, identity.RegistrationSlot: t.ConfigFileServiceRegistration,
	}
}

// openAudit returns nil without an audit log. It comes before all that serves requests, so the log is closed after those.
func (a *Agent) openAudit(c *config.Config) (route.Auditor, error) {
	if c.Audit == nil {
		return nil, nil
	}
	file, err := logging.OpenFile(*c.Audit)
	if err != nil {
		return nil, fmt.Errorf("audit log: %w", err)
	}
	log := audit.New(file, a.logger.Named("audit"), c.AuditFilters...)
	a.onClose(log.Close)
	return log, nil
}
