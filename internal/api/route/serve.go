package route

import (
	"cmp"
	"errors"
	"net/http"
	"runtime/debug"
	"time"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// serve answers the request, and turns a handler's error or panic into a reply.
func (r *Request) serve() {
	began := time.Now()
	logger := r.router.config.Logger
	defer func() {
		r.body.release()
		cause := recover()
		if cause == nil {
			return
		}
		if err, _ := cause.(error); errors.Is(err, http.ErrAbortHandler) {
			panic(cause)
		}
		logger.Error("bug in a handler", "request", r.describe(), "panic", cause, "stack", string(debug.Stack()))
		responder{r}.fail(wire.Errorf(http.StatusInternalServerError, "internal error; the agent's log has the details"))
	}()
	at, err := r.runOrForward()
	refusal := 0
	if err != nil {
		r.body.release()
		refusal = responder{r}.fail(err)
	}
	took := time.Since(began)
	measure(r, at, took, refusal)
	if logger.IsDebug() || Monitors.Load() > 0 {
		logger.Debug("request finished", "request", r.describe(), "from", r.RemoteAddr, "latency", took)
	}
}

// runOrForward checks the request and tries it here. If it belongs on another server or in another datacenter, it goes there.
func (r *Request) runOrForward() (destination, error) {
	if err := limitBody(r); err != nil {
		return here, err
	}
	consistency, badConsistency := consistencyOf(r)
	consistency, notBatched := consistencyInBatch(r, consistency)
	err := cmp.Or(notBatched, checkPort(r), checkParams(r), badConsistency, r.CheckScope(r.Header), checkPlace(r))
	if err == nil {
		err = r.runHere(consistency)
	}
	r.body.releaseParseMemory()
	if other, ok := errors.AsType[otherDatacenter](err); ok {
		return anotherDatacenter, forwardToDatacenter(r, string(other), consistency)
	}
	if errors.Is(err, cluster.ErrNotLeader) && r.sender == nil && !r.route.Runs.isLocal() {
		return anotherServer, forwardToServer(r, consistency)
	}
	return here, err
}

// runHere authorises the request, runs its handler and sends the answer. A blocking query does the first two until there is news.
func (r *Request) runHere(consistency cluster.Consistency) error {
	if r.route.Watch != nil {
		return runBlocking(r, consistency)
	}
	if err := r.authorize(consistency); err != nil {
		return err
	}
	a, err := evaluate(r)
	if err != nil {
		return err
	}
	r.body.release()
	if err := checkSenderCanRead(r, a); err != nil {
		return err
	}
	if r.route.Runs.needsState() && r.Method == http.MethodGet {
		r.SetQueryHeaders(r.State.Index)
	}
	responder{r}.deliver(a)
	return nil
}

// authorize takes a snapshot, finds the caller and checks the route's Needs. It
// returns cluster.ErrNotLeader if the request belongs on another server.
func (r *Request) authorize(consistency cluster.Consistency) error {
	if err := awaitState(r, consistency); err != nil {
		return err
	}
	r.resetGuard()
	// The caller is resolved after the snapshot is taken, so that its rights are no older than the rows.
	if !r.route.Runs.isLocal() {
		r.State = r.router.config.Server.Store().Snapshot()
	}
	if checkSecret := r.router.config.CheckNodeSecret; checkSecret != nil && r.fromKnownNode() {
		return checkSecret(r.State, r.sender.Agent, r.sender.NodeSecret)
	}
	if !r.route.takesToken() {
		identifyForAudit(r)
		return nil
	}
	if err := r.Identify(); err != nil {
		return err
	}
	return checkNeeds(r)
}

// awaitState returns nil once this agent can run the route's handler with that consistency.
func awaitState(r *Request, consistency cluster.Consistency) error {
	server := r.router.config.Server
	switch {
	case r.route.Runs.isLocal(), r.route.Runs == OnAnyServer && server != nil:
		return nil
	case server == nil: // a client agent has no state
		return cluster.ErrNotLeader
	case !server.Serves(consistency) && !server.Elected() && (r.sender != nil || consistency != cluster.Stale):
		return cluster.ErrNotLeader // the agent that passes it on tries every server, this one too, and does the waiting
	}
	return server.Await(r.Context(), consistency)
}

// fromKnownNode reports whether the route is one that only nodes with a checked secret can call.
func (r *Request) fromKnownNode() bool { return r.route.For != Users && !r.route.For.includeNewNodes() }

// checkNeeds fills in the names of the route's Needs, and requires them.
func checkNeeds(r *Request) error {
	needs := make([]acl.Need, 0, 4)
	for _, need := range r.route.Needs {
		switch name, isWildcard := wildcard(need.Name); {
		case need.Name == AgentName:
			need.Name = r.router.config.NodeName
		case need.Name == Namespace:
			need.Name = r.Namespace()
		case isWildcard:
			need.Name = r.PathValue(name)
		}
		needs = append(needs, need)
	}
	return r.Precheck(needs...)
}

// Reauthorize renews the caller and checks the route's Needs again. A handler that
// waits or streams by itself calls it before each delivery.
func (r *Request) Reauthorize() error { return r.authorize(cluster.Stale) }

// RequireLeader is for the handler of a MayRead route that finds it must write. The handler returns
// its error before it has done anything, and the request goes to the leader.
func (r *Request) RequireLeader() error {
	if consistency, _ := consistencyOf(r); consistency != cluster.Stale {
		return nil
	}
	return r.authorize(cluster.Leased)
}
