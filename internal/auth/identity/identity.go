// Package identity keeps tokens, policies and roles, and finds the caller of a request.
//
// A secret becomes a caller in three separate steps: [Slots] stand in for a
// missing secret, a token's [Rights] are read from the state as plain data,
// and a [Compiler] turns those into an authorizer. A [Resolver] joins the three.
//
// Auth methods and binding rules are in the package login, which imports this one.
package identity

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/cluster"
	"muster/internal/ops/replica"
	"muster/internal/store"
)

// Config is an agent's ACL settings.
type Config struct {
	Enabled        bool
	AllowByDefault bool
	// DownPolicy is what a client agent does once it has lost the servers for TokenTTL.
	DownPolicy string
	TokenTTL   time.Duration
	Link       *link.Link
	// Primary returns a link to the primary datacenter. It is nil except on a secondary's servers.
	Primary func() (*link.Link, error)

	NomadOnly  bool // the agent does not serve the Consul API
	NodeName   string
	Datacenter string
	DataDir    string // empty keeps nothing on disk
	Logger     hclog.Logger

	InitialManagement acl.Secret
	Tokens            map[Slot]acl.Secret
	PersistTokens     bool
	// InitialManagementIfNew ignores InitialManagement once ACLs are bootstrapped. Its secret may be that of a token which was revoked.
	InitialManagementIfNew bool

	// MinTTL and MaxTTL bound the expiry of a token made through the Nomad API.
	MinTTL, MaxTTL time.Duration
	// UsageRecorder, if set, is called each time that a token is used. It returns the recorder for the permissions that it uses.
	UsageRecorder func(accessor string) guard.UsageRecorder
	// Workloads, if set, lets the Nomad API accept a task's JWT in place of a token.
	Workloads WorkloadLookup
	// Logins may be nil only where nobody logs in.
	Logins Logins
}

// Logins answers the questions about tokens and IDs that depend on auth methods and binding rules. The package login implements it.
type Logins interface {
	// Limit returns the token's Limit in a datacenter, or nil, and an index that is no older than the last change to that.
	Limit(s *store.Snapshot, t *Token, datacenter string) (*Limit, uint64)
	// HasBindingRule reports whether a binding rule has that ID.
	HasBindingRule(s *store.Snapshot, id string) bool
}

// noLogins is the Logins of a cluster without auth methods.
type noLogins struct{}

func (noLogins) Limit(*store.Snapshot, *Token, string) (*Limit, uint64) { return nil, 0 }
func (noLogins) HasBindingRule(*store.Snapshot, string) bool            { return false }

// A Service is the ACL system of one agent. With ACLs off it lets everybody
// do everything, and its routes answer 401.
type Service struct {
	*Resolver // of the Consul API
	Nomad     *Resolver
	Slots     *Slots

	config Config
	server *cluster.Server
}

// New checks the configured tokens and loads the persisted ones. server is nil on a client agent.
func New(config Config, server *cluster.Server) (*Service, error) {
	if config.Logins == nil {
		config.Logins = noLogins{}
	}
	if config.InitialManagement != "" {
		if err := checkNewSecret(config.InitialManagement); err != nil {
			return nil, fmt.Errorf("acl.tokens.initial_management: %w", err)
		}
	}
	slots, err := OpenSlots(config)
	if err != nil {
		return nil, err
	}
	resolver, err := newResolver(config, server, slots)
	if err != nil {
		return nil, err
	}
	s := &Service{Resolver: resolver, Slots: slots, config: config, server: server}
	s.Nomad = resolver.forNomad(&s.config)
	return s, nil
}

// Follow keeps a client agent's token cache current until ctx ends.
func (s *Service) Follow(ctx context.Context) {
	if s.config.Enabled && s.server == nil {
		follow(ctx, s.Resolver, s.Nomad)
	}
}

// LeaderTask creates the built-in objects and the configured management token, and reaps expired tokens.
func (s *Service) LeaderTask() cluster.LeaderTask {
	if !s.config.Enabled {
		return cluster.LeaderTask{Name: "ACLs"}
	}
	return cluster.LeaderTask{Name: "ACLs", Prepare: s.prepare, Run: s.reap}
}

func (s *Service) prepare(ctx context.Context) error {
	secondary := s.config.Primary != nil
	if !secondary || !replica.Begun(s.state()) {
		if _, err := installBuiltins.Run(ctx, s.server, builtinPolicies); err != nil {
			return err
		}
	}
	if secondary {
		_, err := closeBootstrap.Run(ctx, s.server, struct{}{})
		return err
	}
	return s.createInitialToken(ctx)
}

func (s *Service) state() *store.Snapshot { return s.server.Store().Snapshot() }

// An API is the protocol that an object was made through. Each API has names of
// its own, and lists only its own objects.
type API string

// Consul is the Consul API.
const Consul API = "consul"

// TouchRights is a hook for any table that the rights of tokens depend on.
func TouchRights[R any](tx *store.Tx, _, _ *R) { tx.Touch(guard.RightsTopic) }

func init() {
	Policies.OnChange("20-rights", TouchRights)
	Roles.OnChange("20-rights", TouchRights)
	Tokens.OnChange("20-rights", TouchRights)
	bootstraps.OnChange("20-rights", TouchRights)
}
