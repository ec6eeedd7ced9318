package variable

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/keys"
	"muster/internal/store"
)

const maxSealAttempts = 4

// A Service serves variables and, on the leader, frees the locks that run out.
type Service struct {
	ring   *keys.Ring
	leases leases
}

// New returns the Service whose items ring encrypts.
func New(ring *keys.Ring) *Service { return &Service{ring: ring} }

// Routes returns the routes for variables.
func (svc *Service) Routes() []route.Route {
	const one = " /v1/var/{path...}"
	reads := []acl.Permission{acl.VariableRead}
	writes := []acl.Permission{acl.VariableWrite}
	return []route.Route{{
		Pattern: "GET /v1/vars", Doc: "List variables, without their items (`?prefix`)", Filters: []acl.Permission{acl.VariableList}, Watch: watchList, Handle: list,
	}, {
		Pattern: "GET" + one, Doc: "Read a variable", Checks: reads, Handle: read,
		Watch: func(r *route.Request) store.Topic { return store.Exactly(topicPrefix + refInPath(r).key()) },
	}, {
		Pattern: "PUT" + one + "?lock-acquire", Doc: "Lock a variable, making it if need be", Checks: writes, Handle: svc.putHandler(svc.acquire),
	}, {
		Pattern: "PUT" + one + "?lock-renew", Doc: "Renew a lock", Checks: writes, Handle: svc.putHandler(svc.renew),
	}, {
		Pattern: "PUT" + one + "?lock-release", Doc: "Release a lock", Checks: writes, Handle: svc.putHandler(releaseLock),
	}, {
		Pattern: "PUT" + one, Doc: "Create or replace a variable (`?cas`)", Checks: writes, RevealsMore: reads, Handle: svc.putHandler(svc.replace),
	}, {
		Pattern: "DELETE" + one, Doc: "Delete a variable (`?cas`)", Checks: []acl.Permission{acl.VariableDestroy}, RevealsMore: reads, Handle: svc.destroy,
	}}
}

// putHandler checks what all PUTs have in common. As in Nomad, the path is the URL's, and a namespace in the body wins.
func (svc *Service) putHandler(handle func(*route.Request, Ref, *api.Variable) (any, error)) func(*route.Request) (any, error) {
	return func(r *route.Request) (any, error) {
		var sent api.Variable
		badBody := r.DecodeOptional(&sent)
		ref := Ref{cmp.Or(sent.Namespace, r.Namespace()), r.PathValue("path")}
		if err := r.Require(ref.need(acl.VariableWrite)); err != nil {
			return nil, err
		}
		if err := cmp.Or(badBody, ref.check(), checkSize(sent.Items), checkFlags(r)); err != nil {
			return nil, err
		}
		reply, err := handle(r, ref, &sent)
		if err != nil {
			return svc.conflictReply(r, ref, err)
		}
		return reply, nil
	}
}

func checkFlags(r *route.Request) error {
	given := 0
	for _, flag := range [...]string{"cas", "lock-acquire", "lock-renew", "lock-release"} {
		if r.Query.Has(flag) {
			given++
		}
	}
	if given > 1 {
		return wire.BadRequest("give only one of ?cas, ?lock-acquire, ?lock-renew and ?lock-release")
	}
	return nil
}

// conflictReply turns a conflict into the 409 that clients decode. Its items are for a caller that may read them.
func (svc *Service) conflictReply(r *route.Request, ref Ref, err error) (any, error) {
	c, ok := errors.AsType[*conflict](err)
	if !ok {
		return nil, err
	}
	body := struct {
		view
		Conflict string
	}{view{VariableMetadata: cmp.Or(c.current, &Variable{Ref: ref}).metadata(false)}, c.reason}
	if c.current != nil && r.Allows(ref.need(acl.VariableRead)) {
		body.Items, _ = c.current.open(svc.ring.Server.Store().Snapshot()) // a variable whose key is gone can still be replaced
	}
	return route.Reply{Status: http.StatusConflict, JSON: body}, nil
}

func casIndex(r *route.Request) (*uint64, error) {
	if !r.Query.Has("cas") {
		return nil, nil
	}
	index, err := r.Uint("cas")
	return &index, err
}

func (svc *Service) store(r *route.Request, w write, items api.VariableItems) (any, error) {
	s, err := svc.ring.Ready(r)
	if err != nil {
		return nil, err
	}
	for range maxSealAttempts {
		if w.Items, err = w.seal(keys.Active(s), items); err != nil {
			return nil, err
		}
		v, err := put.Run(r.Context(), r, w)
		if err == nil {
			return view{v.metadata(true), items}, nil
		} else if !errors.Is(err, errRotated) {
			return nil, err
		}
		s = svc.ring.Server.Store().Snapshot()
	}
	return nil, wire.Errorf(http.StatusServiceUnavailable, "%v; nothing was written, so try again", errRotated)
}

func (svc *Service) replace(r *route.Request, ref Ref, sent *api.Variable) (any, error) {
	cas, err := casIndex(r)
	switch {
	case err != nil:
		return nil, err
	case len(sent.Items) == 0:
		return nil, wire.BadRequest("variable missing required Items object") // clients match this whole text
	case sent.Lock != nil:
		return nil, wire.BadRequest("variable should not contain lock definition: the holder writes with ?lock-acquire")
	}
	return svc.store(r, write{Ref: ref, CAS: cas}, sent.Items)
}

func (svc *Service) destroy(r *route.Request) (any, error) {
	ref := refInPath(r)
	if err := r.Require(ref.need(acl.VariableDestroy)); err != nil {
		return nil, err
	}
	cas, err := casIndex(r)
	if err = cmp.Or(err, ref.check()); err != nil {
		return nil, err
	}
	if _, err := remove.Run(r.Context(), r, write{Ref: ref, CAS: cas}); err != nil {
		return svc.conflictReply(r, ref, err)
	}
	return route.Text(http.StatusNoContent, ""), nil
}

func (svc *Service) acquire(r *route.Request, ref Ref, sent *api.Variable) (any, error) {
	lock, err := newLock(sent.Lock)
	if err != nil {
		return nil, err
	}
	return svc.store(r, write{Ref: ref, Lock: lock}, sent.Items)
}

var errNoLockID = wire.BadRequest("missing lock ID")

func (svc *Service) renew(r *route.Request, ref Ref, sent *api.Variable) (any, error) {
	if sent.LockID() == "" {
		return nil, errNoLockID
	}
	v, err := lockRequest{ref, acl.Secret(sent.LockID())}.find(r.State)
	if err != nil {
		return nil, err
	}
	renewed := svc.leases.renew(v, svc.ring.Server.Clock().Now())
	if !renewed {
		return nil, errNotHeld
	}
	r.SetQueryHeaders(v.ModifyIndex)
	return v.metadata(true), nil
}

func releaseLock(r *route.Request, ref Ref, sent *api.Variable) (any, error) {
	if sent.LockID() == "" {
		return nil, errNoLockID
	} else if len(sent.Items) > 0 {
		return nil, wire.BadRequest("lock release operation doesn't take variable items")
	}
	v, err := release.Run(r.Context(), r, lockRequest{ref, acl.Secret(sent.LockID())})
	if err != nil {
		return nil, err
	}
	return v.metadata(false), nil
}
