// Package txn applies several key/value and catalog operations at once, all or nothing.
package txn

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/consul/kv"
	"muster/internal/store"
)

const (
	maxOps = 128
	// maxResultBytes bounds a reply: each of maxOps could otherwise list the whole store.
	maxResultBytes = 128 << 20
	rowBytes       = 128 // what a row counts for, besides its key and value
)

// Config tunes the transaction route.
type Config struct {
	Datacenter   string
	MaxValueSize int64
	MaxBodySize  int64
}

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

// failures are the reasons why a transaction changed nothing.
type failures []failure

type failure struct {
	OpIndex int
	What    string
}

func (f failures) Error() string { return f[0].What }

// each runs step on every op, even after one fails, so that the client learns of all faults.
func each(ops []op, step func(int, *op) ([]result, error)) ([][]result, error) {
	results, total := make([][]result, len(ops)), 0
	var failed failures
	for i := range ops {
		var err error
		if results[i], err = step(i, &ops[i]); err != nil {
			failed = append(failed, failure{i, err.Error()})
		}
		for _, row := range results[i] {
			if total += rowBytes; row.KV != nil {
				total += len(row.KV.Key) + len(row.KV.Value)
			}
		}
		if total > maxResultBytes {
			return nil, append(failed, failure{i, fmt.Sprintf("the transaction would return more than %d bytes", maxResultBytes)})
		}
	}
	if failed != nil {
		return nil, failed
	}
	return results, nil
}

type args struct {
	Ops       []op
	Clearance acl.Clearance
}

// ClearUnread implements store.PartlyRead. An op that stores nothing reads only the row's names and index.
func (a *args) ClearUnread() {
	for _, o := range a.Ops {
		if o.Service != nil && !o.Service.Verb.stores() {
			o.Service.Service.Kind = ""
		}
		if o.Check != nil && !o.Check.Verb.stores() {
			o.Check.Check.Status = ""
		}
	}
}

// unchecked holds, for each op, the needs that its clearance lacked.
type unchecked [][]acl.Need

func (u unchecked) Error() string { return u.Unwrap().Error() }
func (u unchecked) Unwrap() error { return &acl.UncheckedError{Needs: slices.Concat(u...)} }

var commit = store.NewCommand("txn", func(tx *store.Tx, a args) ([][]result, error) {
	holds := func(need acl.Need) bool { return a.Clearance.Cover(need) == nil }
	lacking := make(unchecked, len(a.Ops))
	results, err := each(a.Ops, func(i int, o *op) ([]result, error) {
		// An op's needs can depend on what earlier ones did. Nothing lasts if any is lacking.
		lacking[i] = slices.DeleteFunc(o.needs(tx.Snapshot, holds), holds)
		return o.apply(tx)
	})
	if len(slices.Concat(lacking...)) > 0 {
		return nil, lacking
	}
	return results, err
})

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
	} else if err != nil {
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
	if _, err := each(ops, func(_ int, o *op) ([]result, error) { return nil, o.normalize(c) }); err != nil {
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
			// Its failure would stop the writes, so it cannot just be left out or shortened.
			needs[i] = append(needs[i], name)
		}
	}
	all := slices.Concat(needs...)
	results, err := guard.CheckedWrite(r, all, func(clearance acl.Clearance) ([][]result, error) {
		if !writes || !slices.ContainsFunc(all, isWrite) {
			return each(ops, func(_ int, o *op) ([]result, error) { return o.readAs(r) })
		}
		results, err := commit.Run(r.Context(), r, args{ops, clearance})
		if more, ok := errors.AsType[unchecked](err); ok {
			for i := range needs {
				needs[i] = append(needs[i], more[i]...)
			}
		}
		return results, err
	})
	if refusal, ok := errors.AsType[*guard.Refusal](err); ok {
		return each(ops, func(i int, _ *op) ([]result, error) {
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

// readAs runs an op of a transaction that stays out of the log.
func (o *op) readAs(r *route.Request) ([]result, error) {
	if o.writes() { // the only write that needs nothing is that of a check whose service is absent
		return nil, errors.New("missing service registration for " + o.describe())
	}
	if o.KV != nil && o.KV.Verb == kv.GetTree {
		return o.report(kv.Visible(r, o.KV.Key), nil)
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
