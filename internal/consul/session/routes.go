package session

import (
	"cmp"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// A Service serves the session routes and, on the leader, ends the sessions whose TTL runs out.
type Service struct {
	server    *cluster.Server
	minTTL    time.Duration
	deadlines deadlines
}

// New returns a Service that refuses a TTL below minTTL.
func New(server *cluster.Server, minTTL time.Duration) *Service {
	return &Service{server: server, minTTL: minTTL}
}

// Routes returns the session routes.
func (s *Service) Routes() []route.Route {
	write := []acl.Permission{acl.SessionWrite}
	read := []acl.Permission{acl.SessionRead}
	all := route.Watching(Sessions.Topic())
	return []route.Route{
		{Pattern: "PUT /v1/session/create", Doc: "Create a session", Checks: write, Handle: s.create},
		{Pattern: "PUT /v1/session/renew/{id...}", Doc: "Restart a session's TTL", Checks: write, Handle: s.renew},
		{Pattern: "PUT /v1/session/destroy/{id...}", Doc: "End a session", Checks: write, Handle: destroySession},
		{Pattern: "GET /v1/session/info/{id...}", Doc: "Read a session", Filters: read, Watch: all, Handle: info},
		{Pattern: "GET /v1/session/node/{node...}", Doc: "List a node's sessions", Filters: read, Watch: all, Shared: true, Handle: listOnNode},
		{Pattern: "GET /v1/session/list", Doc: "List sessions", Filters: read, Watch: all, Shared: true, Handle: list},
	}
}

func (s *Service) create(r *route.Request) (any, error) {
	body := createRequest{LockDelay: lockDelay(defaultLockDelay)}
	if err := r.DecodeOptional(&body); err != nil {
		return nil, err
	}
	body.Node = cmp.Or(body.Node, r.AgentName())
	session, err := body.session(s.minTTL)
	if err != nil {
		return nil, err
	}
	if session.LockDelay > MaxLockDelay {
		r.Warn("a LockDelay counts for " + MaxLockDelay.String() + " at most")
	}

	needs := []acl.Need{createNeed(r.State, session.Node)}
	return guard.CheckedWrite(r, needs, func(clearance acl.Clearance) (any, error) {
		_, err := create.Run(r.Context(), r, createArgs{Session: session, Clearance: clearance})
		return struct{ ID string }{session.ID}, err
	})
}

// writableSession returns the session that the path names, or nil if there is none.
// It returns a refusal if the caller may not change the session.
func writableSession(r *route.Request) (*Session, error) {
	id := r.PathValue("id")
	if err := ValidateID(id); err != nil {
		return nil, err
	}
	session := Get(r.State, id)
	if session == nil {
		return nil, r.Require() // tells the router that there was nothing to protect
	}
	return session, r.Require(acl.SessionWrite.OnStored(session.Node))
}

// renew changes only the leader's table of deadlines, and so writes nothing to Raft.
func (s *Service) renew(r *route.Request) (any, error) {
	session, err := writableSession(r)
	if err != nil {
		return nil, err
	}
	// Make sure that this server is still the leader, or no server would honour the renewal.
	if err := s.server.Await(r.Context(), cluster.Consistent); err != nil {
		return nil, err
	}

	notFound := wire.NotFound("Session id '%s' not found", r.PathValue("id"))
	if session == nil {
		return nil, notFound
	}
	inTime := s.deadlines.renew(session, s.server.Clock().Now())
	if !inTime {
		return nil, notFound
	}
	// Since the request's snapshot, the session may have expired and its deadline been forgotten.
	if Get(s.server.Store().Snapshot(), session.ID) == nil {
		return nil, notFound
	}
	return []*Session{session}, nil
}

func destroySession(r *route.Request) (any, error) {
	session, err := writableSession(r)
	if err != nil {
		return nil, err
	}
	if session == nil { // it has ended already, which is no error
		return true, nil
	}
	_, err = destroy.Run(r.Context(), r, []string{session.ID})
	return true, err
}

// visibleSessions returns the sessions that the caller may read and that pass ?filter. It skips nil ones.
func visibleSessions(r *route.Request, sessions []*Session) ([]*Session, error) {
	var visible []*Session
	for _, session := range sessions {
		if session != nil && r.FilterRow(acl.SessionRead.OnStored(session.Node)) {
			visible = append(visible, session)
		}
	}
	return route.Filter(r, visible)
}

func info(r *route.Request) (any, error) {
	id := r.PathValue("id")
	if err := ValidateID(id); err != nil {
		return nil, err
	}
	return visibleSessions(r, []*Session{Get(r.State, id)})
}

func listOnNode(r *route.Request) (any, error) {
	node := r.PathValue("node")
	if node == "" {
		return nil, wire.BadRequest("Missing node name")
	}
	r.FilterRequestedName(acl.SessionRead.Over(acl.Folded, node))
	return visibleSessions(r, sessionsOn(r.State, node))
}

func list(r *route.Request) (any, error) {
	return visibleSessions(r, slices.Collect(Sessions.Scan(r.State, "")))
}
