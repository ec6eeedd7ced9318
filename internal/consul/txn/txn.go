// Package txn applies several key/value and catalog operations at once, all or nothing.
package txn

import (
	"fmt"
	"slices"

	"muster/internal/acl"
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

// failures are the reasons why a transaction changed nothing.
type failures []failure

type failure struct {
	OpIndex int
	What    string
}

func (f failures) Error() string { return f[0].What }

// runEach runs step on every op, even after one fails, so that the client learns of all failures.
func runEach(ops []op, step func(int, *op) ([]result, error)) ([][]result, error) {
	results := make([][]result, len(ops))
	total := 0
	var failed failures
	for i := range ops {
		var err error
		results[i], err = step(i, &ops[i])
		if err != nil {
			failed = append(failed, failure{i, err.Error()})
		}
		for _, row := range results[i] {
			total += rowBytes
			if row.KV != nil {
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

type commitArgs struct {
	Ops       []op
	Clearance acl.Clearance
}

// ClearUnread implements store.PartlyRead. An op that stores nothing reads only the row's names and index.
func (a *commitArgs) ClearUnread() {
	for _, o := range a.Ops {
		if o.Service != nil && !o.Service.Verb.stores() {
			o.Service.Service.Kind = ""
		}
		if o.Check != nil && !o.Check.Verb.stores() {
			o.Check.Check.Status = ""
		}
	}
}

// uncheckedNeeds holds, for each op, the needs that the command's clearance lacked.
type uncheckedNeeds [][]acl.Need

func (u uncheckedNeeds) Error() string { return u.Unwrap().Error() }
func (u uncheckedNeeds) Unwrap() error { return &acl.UncheckedError{Needs: slices.Concat(u...)} }

var commit = store.NewCommand("txn", func(tx *store.Tx, a commitArgs) ([][]result, error) {
	holds := func(need acl.Need) bool { return a.Clearance.Cover(need) == nil }
	lacking := make(uncheckedNeeds, len(a.Ops))
	results, err := runEach(a.Ops, func(i int, o *op) ([]result, error) {
		// An op's needs can depend on what earlier ones did. If any is lacking, the error below undoes them all.
		lacking[i] = slices.DeleteFunc(o.needs(tx.Snapshot, holds), holds)
		return o.apply(tx)
	})
	if len(slices.Concat(lacking...)) > 0 {
		return nil, lacking
	}
	return results, err
})
