package txn

import (
	"errors"
	"net/http"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/kv"
)

// Routes returns the transaction route.
func Routes(config Config) []route.Route {
	return []route.Route{{
		Pattern: "PUT /v1/txn", Doc: "Apply up to 128 key/value and catalog operations, all or nothing",
		MayCheck: []acl.Permission{acl.KeyWrite, acl.NodeWrite, acl.ServiceWrite},
		Filters:  []acl.Permission{acl.KeyRead, acl.NodeRead, acl.ServiceRead},
		MaxBody:  config.MaxBodySize, MayRead: true, Handle: config.handle,
	}}
}

type reply struct {
	Results []result
	Errors  failures
}

func (c Config) handle(r *route.Request) (any, error) {
	var ops []op
	if err := r.Decode(&ops); err != nil {
		return nil, err
	}
	if len(ops) > maxOps {
		return nil, wire.Errorf(http.StatusRequestEntityTooLarge, "Transaction contains too many operations (%d > %d)", len(ops), maxOps)
	}
	if err := checkTreesNamed(r, ops); err != nil {
		return nil, err
	}
	results, err := c.run(r, ops)
	r.SetQueryHeaders(r.State.Index)
	if failed, ok := errors.AsType[failures](err); ok {
		return route.Reply{Status: http.StatusConflict, JSON: reply{Errors: failed}}, nil
	}
	if err != nil {
		return nil, err
	}
	visible := []result{}
	for i, rows := range results {
		visible = append(visible, ops[i].visible(r, rows)...)
	}
	return reply{Results: visible}, nil
}

// checkTreesNamed refuses a delete-tree whose Key is left out or misspelt, which would stand for all keys.
func checkTreesNamed(r *route.Request, ops []op) error {
	deletesAll := func(o op) bool { return o.KV != nil && o.KV.Verb == kv.DeleteTree && o.KV.Key == "" }
	if !slices.ContainsFunc(ops, deletesAll) {
		return nil
	}
	var sent []struct{ KV struct{ Key *string } }
	if err := r.Decode(&sent); err != nil {
		return err
	}
	for i, o := range ops {
		if deletesAll(o) && sent[i].KV.Key == nil {
			return wire.BadRequest(`Operation %d is a delete-tree with no Key: to delete all keys, give "Key": ""`, i)
		}
	}
	return nil
}

func (c Config) run(r *route.Request, ops []op) ([][]result, error) {
	if _, err := runEach(ops, func(_ int, o *op) ([]result, error) { return nil, o.normalize(c) }); err != nil {
		return nil, err
	}
	writes := slices.ContainsFunc(ops, func(o op) bool { return o.writes() })
	if writes {
		if err := r.RequireLeader(); err != nil {
			return nil, err
		}
	}
	needs := make([][]acl.Need, len(ops))
	for i, o := range ops {
		needs[i] = o.needs(r.State, r.Allows)
		if name, ok := o.fetchesByName(); ok && writes {
			// A failed read would stop the writes, so its rows cannot just be filtered out: the caller must be able to read them.
			needs[i] = append(needs[i], name)
		}
	}
	all := slices.Concat(needs...)
	results, err := guard.CheckedWrite(r, all, func(clearance acl.Clearance) ([][]result, error) {
		if !writes || !slices.ContainsFunc(all, isWrite) {
			return runEach(ops, func(_ int, o *op) ([]result, error) { return o.readAs(r) })
		}
		results, err := commit.Run(r.Context(), r, commitArgs{ops, clearance})
		if more, ok := errors.AsType[uncheckedNeeds](err); ok {
			for i := range needs {
				needs[i] = append(needs[i], more[i]...)
			}
		}
		return results, err
	})
	if refusal, ok := errors.AsType[*guard.Refusal](err); ok {
		return runEach(ops, func(i int, _ *op) ([]result, error) {
			if part := refusal.Of(needs[i]); part != nil {
				return nil, part
			}
			return nil, nil
		})
	}
	return results, err
}

func isWrite(need acl.Need) bool {
	_, access := need.Permission.Split()
	return access == acl.Write
}

// fetchesByName returns the need for the rows that o fetches, if the request names them.
func (o *op) fetchesByName() (acl.Need, bool) {
	switch {
	case o.KV != nil && o.KV.Fetches():
		return o.KV.Need(), true
	case o.Node != nil && o.Node.Verb == get && o.Node.Node.Node != "":
		return acl.NodeRead.On(o.Node.Node.Node), true
	}
	return acl.Need{}, false
}

// readAs runs an op for r's caller, in a transaction that needs no Raft command because it writes nothing.
func (o *op) readAs(r *route.Request) ([]result, error) {
	if o.writes() { // the only write that needs nothing is that of a check whose service is absent
		return nil, errors.New("missing service registration for " + o.describe())
	}
	if o.KV != nil && o.KV.Verb == kv.GetTree {
		return o.kvResults(kv.Visible(r, o.KV.Key), nil)
	}
	if need, ok := o.fetchesByName(); ok && !r.Allows(need) {
		r.FilterRequestedName(need) // left out whether or not it exists
		return nil, nil
	}
	return o.read(r.State)
}

// visible returns those of o's rows that the caller may read.
func (o *op) visible(r *route.Request, rows []result) []result {
	if o.KV != nil {
		r.FilterBy(acl.KeyRead)
	}
	if o.Node != nil || o.Check != nil {
		r.FilterBy(acl.NodeRead)
	}
	if o.Service != nil || o.Check != nil {
		r.FilterBy(acl.ServiceRead)
	}
	return slices.DeleteFunc(rows, func(row result) bool {
		switch {
		case row.KV != nil:
			return !r.FilterRow(acl.KeyRead.OnStored(row.KV.Key))
		case row.Node != nil:
			return !r.FilterRow(acl.NodeRead.OnStored(row.Node.Node))
		case row.Service != nil:
			return !r.FilterRow(row.Service.Need(acl.ServiceRead))
		}
		return !r.FilterRow(row.checkNeed)
	})
}
