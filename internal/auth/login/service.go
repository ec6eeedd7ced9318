// Package login keeps auth methods and binding rules, and trades an issuer's JWT or an OIDC provider's code for a token.
//
// Both APIs share the methods and the rules. A login through either is granted what the rules of both bind, in one token.
//
// Pods log in with their service account's token, and the scheduler's workloads with their identities.
// Their tokens end with the pod or the allocation. What the built-in rules grant to a workload
// is limited to the rights of its job's submitter.
package login

import (
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/api/route"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/auth/login/oidcauth"
	"muster/internal/auth/nameclaim"
	"muster/internal/cluster"
	"muster/internal/lib/lru"
	"muster/internal/store"
)

const (
	maxVerifiers = 256 // how many auth methods have their fetched keys or their connection remembered
	maxReviews   = 256 // how many tokens Kubernetes is asked to review at once
)

// Config is what logins need from the agent.
type Config struct {
	Enabled    bool // ACLs are on
	Datacenter string
	Secondary  bool // this is a server of a secondary datacenter

	Identity *identity.Service
	Server   *cluster.Server // nil on a client agent
	// Scheduler is set on every agent. Another server may run the scheduler even if this one does not.
	Scheduler Scheduler
	Logger    hclog.Logger

	// MinTTL and MaxTTL bound the MaxTokenTTL of a method that is made through the Nomad API.
	MinTTL, MaxTTL time.Duration

	RunsScheduler bool
	NomadOnly     bool // the agent does not serve the Consul API
}

// A Service is one agent's part in logins. Its Routes are for the Consul API.
//
// Its LeaderTasks come after that of identity, which creates the built-in objects.
type Service struct {
	route.Feature

	config    Config
	verifiers *lru.Cache[methodVersion, *jwtauth.Verifier]
	clusters  *lru.Cache[methodVersion, *kubeauth.Cluster]
	providers *lru.Cache[methodVersion, *oidcauth.Provider]
	sealer    *oidcauth.Sealer
	reviews   chan struct{} // holds one value for each review that is under way
}

// New returns the service with its routes and leader tasks.
func New(config Config) *Service {
	s := &Service{
		config:    config,
		verifiers: lru.New[methodVersion, *jwtauth.Verifier](maxVerifiers),
		clusters:  lru.New[methodVersion, *kubeauth.Cluster](maxVerifiers),
		providers: lru.New[methodVersion, *oidcauth.Provider](maxVerifiers),
		sealer:    oidcauth.NewSealer(),
		reviews:   make(chan struct{}, maxReviews),
	}
	s.Routes = slices.Concat(s.routes(), nameclaim.Routes())
	s.LeaderTasks = []cluster.LeaderTask{
		{Name: "workload defaults", Prepare: s.createDefaults},
		{Name: "end the tokens of pods", Run: s.endPodTokens},
	}
	return s
}

// LimitsJobs reports whether this server holds jobs to their submitters' rights, once the cluster's level lets it.
// A nil Service does not.
func (s *Service) LimitsJobs() bool {
	return s != nil && s.config.Enabled && s.config.RunsScheduler && !s.config.NomadOnly
}

func (s *Service) state() *store.Snapshot { return s.config.Server.Store().Snapshot() }
