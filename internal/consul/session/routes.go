package session

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/google/uuid"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/consul/catalog"
)

const (
	defaultLockDelay = 15 * time.Second
	maxTTL           = 24 * time.Hour
	maxChecks        = 256
)

// A Service serves sessions and, on the leader, ends those that run out.
type Service struct {
	server *cluster.Server
	minTTL time.Duration
	leases leases
}

// New returns a Service that refuses a TTL below minTTL.
func New(server *cluster.Server, minTTL time.Duration) *Service {
	return &Service{server: server, minTTL: minTTL}
}

// LeaderTask returns the leader's part.
func (s *Service) LeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "expire sessions", Run: s.reap, Prepare: func(context.Context) error {
		s.leases.Reset()
		return nil
	}}
}

// Routes returns the session routes.
func (s *Service) Routes() []route.Route {
	write, read := []acl.Permission{acl.SessionWrite}, []acl.Permission{acl.SessionRead}
	all := route.Watching(Sessions.Topic())
	return []route.Route{
		{Pattern: "PUT /v1/session/create", Doc: "Create a session", Checks: write, Handle: s.create},
		{Pattern: "PUT /v1/session/renew/{id...}", Doc: "Restart a session's TTL", Checks: write, Handle: s.renew},
		{Pattern: "PUT /v1/session/destroy/{id...}", Doc: "End a session", Checks: write, Handle: end},
		{Pattern: "GET /v1/session/info/{id...}", Doc: "Read a session", Filters: read, Watch: all, Handle: info},
		{Pattern: "GET /v1/session/node/{node...}", Doc: "List a node's sessions", Filters: read, Watch: all, Shared: true, Handle: listOnNode},
		{Pattern: "GET /v1/session/list", Doc: "List sessions", Filters: read, Watch: all, Shared: true, Handle: list},
	}
}

// A lockDelay is a duration in which a number below 1,000 means seconds, as Consul has it.
type lockDelay wire.Duration

func (d *lockDelay) UnmarshalJSON(data []byte) error {
	var seconds uint16
	if json.Unmarshal(data, &seconds) == nil && seconds < 1000 && string(data) != "null" {
		*d = lockDelay(time.Duration(seconds) * time.Second)
		return nil
	}
	return (*wire.Duration)(d).UnmarshalJSON(data)
}

type request struct {
	Name, Node, TTL    string
	Behavior           Behavior
	LockDelay          lockDelay
	Checks, NodeChecks []string // Checks is the older name
	ServiceChecks      []ServiceCheck
}

func (s *Service) build(body request) (Session, error) {
	session := Session{
		ID: uuid.NewString(), Name: body.Name, Node: body.Node, TTL: body.TTL, Behavior: cmp.Or(body.Behavior, Release),
		LockDelay: time.Duration(body.LockDelay), NodeChecks: []string{catalog.SerfCheckID}, ServiceChecks: body.ServiceChecks,
	}
	if body.Checks != nil || body.NodeChecks != nil {
		session.NodeChecks = append(append([]string{}, body.NodeChecks...), body.Checks...)
	}
	var err error
	if body.TTL != "" {
		session.Lifetime, err = time.ParseDuration(body.TTL)
	}
	switch {
	case err != nil:
		return session, wire.BadRequest("Invalid Session TTL %.64q: give a unit, as in 30s", body.TTL)
	case session.Lifetime != 0 && (session.Lifetime < s.minTTL || session.Lifetime > maxTTL):
		return session, wire.BadRequest("Invalid Session TTL '%v', must be between [%v=%v]", session.Lifetime, s.minTTL, maxTTL)
	case session.Behavior != Release && session.Behavior != Delete:
		return session, wire.BadRequest("Invalid Behavior setting %.64q: use release or delete", session.Behavior)
	case session.LockDelay < 0:
		return session, wire.BadRequest("Invalid LockDelay %v: it is negative", session.LockDelay)
	case len(session.checkIDs()) > maxChecks:
		return session, wire.BadRequest("A session has %d checks, limit %d", len(session.checkIDs()), maxChecks)
	}
	return session, cmp.Or(catalog.ValidateName("node name", session.Node), catalog.ValidateName("session name", session.Name))
}

func (s *Service) create(r *route.Request) (any, error) {
	body := request{LockDelay: lockDelay(defaultLockDelay)}
	if err := r.DecodeOptional(&body); err != nil {
		return nil, err
	}
	body.Node = cmp.Or(body.Node, r.AgentName())
	session, err := s.build(body)
	if err != nil {
		return nil, err
	}
	if session.LockDelay > MaxLockDelay {
		r.Warn("a LockDelay counts for " + MaxLockDelay.String() + " at most")
	}
	return guard.CheckedWrite(r, []acl.Need{createNeed(r.State, session.Node)}, func(clearance acl.Clearance) (any, error) {
		_, err := create.Run(r.Context(), r, createArgs{session, clearance})
		return struct{ ID string }{session.ID}, err
	})
}

// writable returns the route's session, or nil, if the caller may change it.
func writable(r *route.Request) (*Session, error) {
	id := r.PathValue("id")
	if err := ValidateID(id); err != nil {
		return nil, err
	}
	session := Get(r.State, id)
	if session == nil {
		return nil, r.Require()
	}
	return session, r.Require(acl.SessionWrite.OnStored(session.Node))
}

func (s *Service) renew(r *route.Request) (any, error) {
	session, err := writable(r)
	if err == nil { // a deposed leader's renewal would be a promise that nobody keeps
		err = s.server.Await(r.Context(), cluster.Consistent)
	}
	if err != nil {
		return nil, err
	}
	// The second look catches a session that was reaped, and forgotten, since the snapshot.
	if session == nil || !s.leases.renew(session, s.server.Clock().Now()) || Get(s.server.Store().Snapshot(), session.ID) == nil {
		return nil, wire.NotFound("Session id '%s' not found", r.PathValue("id"))
	}
	return []*Session{session}, nil
}

func end(r *route.Request) (any, error) {
	session, err := writable(r)
	if err == nil && session != nil {
		_, err = destroy.Run(r.Context(), r, []string{session.ID})
	}
	return true, err
}

func visible(r *route.Request, sessions []*Session) ([]*Session, error) {
	return route.Filter(r, slices.DeleteFunc(sessions, func(s *Session) bool {
		return s == nil || !r.FilterRow(acl.SessionRead.OnStored(s.Node))
	}))
}

func info(r *route.Request) (any, error) {
	if err := ValidateID(r.PathValue("id")); err != nil {
		return nil, err
	}
	return visible(r, []*Session{Get(r.State, r.PathValue("id"))})
}

func listOnNode(r *route.Request) (any, error) {
	node := r.PathValue("node")
	if node == "" {
		return nil, wire.BadRequest("Missing node name")
	}
	r.FilterRequestedName(acl.SessionRead.Over(acl.Folded, node))
	return visible(r, on(r.State, node))
}

func list(r *route.Request) (any, error) {
	return visible(r, slices.Collect(Sessions.Scan(r.State, "")))
}
