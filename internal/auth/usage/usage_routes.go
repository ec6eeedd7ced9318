package usage

import (
	"cmp"
	"slices"
	"time"

	"muster/internal/api/route"
	"muster/internal/auth/identity"
)

// A LastUse is when a token was last used, if it has been.
type LastUse struct {
	API         identity.API
	AccessorID  string
	Description string
	Last        time.Time `json:",omitzero"`
}

func (a handlers) listUse(r *route.Request) (any, error) {
	if _, err := a.collectUsage(r); err != nil {
		return nil, err
	}
	holders, err := a.identity.Holders(r.State)
	if err != nil {
		return nil, err
	}
	list := []LastUse{}
	for h := range holders {
		if h.AccessorID != "" {
			list = append(list, LastUse{h.API, h.AccessorID, h.Description, cmp.Or(usages.Get(r.State, h.AccessorID), &Usage{}).Last})
		}
	}
	slices.SortStableFunc(list, func(a, b LastUse) int { return a.Last.Compare(b.Last) })
	return list, nil
}

// collectUsage waits until the latest use is stored, and gives r the new state. It returns the agents whose reports may be missing.
func (a handlers) collectUsage(r *route.Request) (silent []string, err error) {
	if silent, err = a.tracker.collect(r.Context()); err != nil {
		return nil, err
	}
	return silent, r.Reauthorize()
}

// A Record is a token's stored use, as it is read.
type Record struct {
	Usage
	// Silent names the agents that did not answer, and so may have granted more.
	Silent []string `json:",omitempty"`
}

// Complete reports whether Needs holds all that the token has been granted in this datacenter.
func (r *Record) Complete() bool { return r.Usage.Complete() && len(r.Silent) == 0 }

func (a handlers) readUse(r *route.Request) (any, error) {
	accessor := r.PathValue("accessor")
	if _, err := a.identity.Holder(r.State, accessor); err != nil {
		return nil, err
	}
	silent, err := a.collectUsage(r)
	if err != nil {
		return nil, err
	}
	return Record{*cmp.Or(usages.Get(r.State, accessor), &Usage{AccessorID: accessor}), silent}, nil
}
