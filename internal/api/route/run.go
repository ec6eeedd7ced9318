package route

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"muster/internal/cluster"
)

// run takes a request from its parameters to its reply, here or on a server that can answer it.
func (r *Request) run() error {
	if r.ContentLength > r.route.MaxBody {
		return r.tooLarge()
	}
	if r.ContentLength != 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		r.discardBody()
	}
	if r.ContentLength < 0 {
		r.Body = cappedBody{http.MaxBytesReader(nil, r.Body, r.route.MaxBody), r.Body}
	}
	consistency, err := r.consistency()
	if err = cmp.Or(r.checkOrigin(), r.checkQuery(), err, r.checkScope()); err == nil {
		err = r.runHere(consistency)
	}
	r.releaseWork()
	if datacenter, ok := errors.AsType[elsewhere](err); ok {
		return r.travel(string(datacenter), consistency)
	}
	if !errors.Is(err, cluster.ErrNotLeader) || r.origin != nil || r.route.Local {
		return err
	}
	if consistency == cluster.Stale && !r.route.AnyServer && r.router.config.Server != nil {
		// This server is catching up, and must not seem to have lost rows by asking one that lags.
		r.Query.Del("stale")
		r.Query.Del("max_stale")
		r.Query.Del("cached")
		consistency = cluster.Leased
	}
	return r.pass(r.homeHop(cluster.Target{Any: consistency == cluster.Stale || r.route.AnyServer}), consistency)
}

func (r *Request) runHere(consistency cluster.Consistency) error {
	if r.route.Watch == nil {
		return r.once(consistency)
	}
	after, wait, err := r.blocking()
	if err != nil {
		return err
	}
	return r.block(consistency, after, r.deadline.Add(jitter(wait)))
}

// blocking returns the index that a query waits to be passed, and for how long. The first call sets r.deadline.
func (r *Request) blocking() (after uint64, wait time.Duration, err error) {
	wait, badWait := r.askedWait()
	if after, err = r.Index(); after > 0 && r.deadline.IsZero() {
		r.deadline = time.Now().Add(wait)
	}
	return after, wait, cmp.Or(err, badWait)
}

func (r *Request) once(consistency cluster.Consistency) error {
	if err := r.admit(consistency); err != nil {
		return err
	}
	a, err := r.evaluate()
	if err != nil {
		return err
	}
	r.releaseBody()
	if err := r.checkOwnRead(a); err != nil {
		return err
	}
	if !r.route.Local && !r.route.AnyServer && r.Method == http.MethodGet {
		r.Stamp(r.State.Index)
	}
	r.deliver(a)
	return nil
}

// admit takes a snapshot, finds the caller and checks the route's Needs. It
// returns cluster.ErrNotLeader if the request belongs on another server.
func (r *Request) admit(consistency cluster.Consistency) error {
	server := r.router.config.Server
	switch {
	case r.route.Local, r.route.AnyServer && server != nil:
	case !server.Serves(consistency) && !server.Elected() && (r.origin != nil || consistency != cluster.Stale):
		return cluster.ErrNotLeader // whoever passes it on tries every server, this one too, and does the waiting
	default:
		if err := server.Await(r.Context(), consistency); err != nil {
			return err
		}
	}
	// The caller is resolved second, so that its rights are no older than the rows.
	if r.view = (view{}); !r.route.Local {
		r.State = server.Store().Snapshot()
	}
	if admit := r.router.config.AdmitNode; admit != nil && r.route.Node && !r.route.Enrols {
		return admit(r.State, r.origin.agent, r.origin.secret)
	}
	if r.route.unguarded() {
		if r.trail != nil {
			r.identifyForAudit()
		}
		return nil
	}
	if err := r.Identify(); err != nil {
		return err
	}
	return r.guard()
}

// Readmit renews the caller and checks the route's Needs again. A handler that
// waits or streams by itself calls it before each delivery.
func (r *Request) Readmit() error { return r.admit(cluster.Stale) }

// AdmitWrite is for the handler of a MayRead route that finds it must write. The handler returns
// its error before it has done anything, and the request goes to the leader.
func (r *Request) AdmitWrite() error {
	if consistency, _ := r.consistency(); consistency != cluster.Stale {
		return nil
	}
	return r.admit(cluster.Leased)
}
