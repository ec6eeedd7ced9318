package kv

import (
	"slices"
	"strings"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/session"
)

// put handles PUT /v1/kv. The router has already checked key:write on the key.
func (c Config) put(r *route.Request) (any, error) {
	if err := atMostOne(r, "cas", "acquire", "release"); err != nil {
		return nil, err
	}
	op := Op{Verb: Set, Key: r.PathValue("key")}
	switch {
	case r.Query.Has("cas"):
		op.Verb = CAS
	case r.Query.Has("acquire"):
		op.Verb = Lock
		op.Session = r.Query.Get("acquire")
	case r.Query.Has("release"):
		op.Verb = Unlock
		op.Session = r.Query.Get("release")
	}
	if op.Verb == Lock || op.Verb == Unlock {
		if err := session.ValidateID(op.Session); err != nil {
			return nil, err
		}
	}

	var err error
	op.Flags, err = r.Uint("flags")
	if err != nil {
		return nil, err
	}
	op.Index, err = r.Uint("cas")
	if err != nil {
		return nil, err
	}
	op.Value, err = r.Bytes()
	if err != nil {
		return nil, err
	}
	return c.run(r, op)
}

func (c Config) remove(r *route.Request) (any, error) {
	if err := atMostOne(r, "cas", "recurse"); err != nil {
		return nil, err
	}
	if err := r.RefuseParameters("keys", "separator", "acquire", "release"); err != nil {
		return nil, err
	}
	index, err := r.Uint("cas")
	if err != nil {
		return nil, err
	}
	op := Op{Verb: Delete, Key: r.PathValue("key"), Index: index}
	if r.Query.Has("recurse") {
		op.Verb = DeleteTree
	} else if r.Query.Has("cas") {
		op.Verb = DeleteCAS
	}
	return c.run(r, op)
}

// run validates op, sends it through Raft, and returns whether its condition held.
func (c Config) run(r *route.Request, op Op) (any, error) {
	if err := op.Validate(c.MaxValueSize); err != nil {
		return nil, err
	}
	return applyOp.Run(r.Context(), r, op)
}

// atMostOne refuses a request that has several of the parameters.
func atMostOne(r *route.Request, names ...string) error {
	given := slices.DeleteFunc(names, func(name string) bool { return !r.Query.Has(name) })
	if len(given) > 1 {
		return wire.BadRequest("Conflicting flags: %s", strings.Join(given, " and "))
	}
	return nil
}
