package route

import (
	"cmp"
	"slices"
	"strings"

	"muster/internal/api/wire"
)

// A PageRequest is the part of a list that Nomad's ?per_page, ?reverse and ?next_token ask for.
type PageRequest struct {
	Size    uint64 // 0 for all
	Reverse bool
	From    string // the key of the first row, or empty
}

// PageAsked reads a request's PageRequest.
func PageAsked(r *Request) (PageRequest, error) {
	size, badSize := r.Uint("per_page")
	reverse, badReverse := r.Bool("reverse")
	return PageRequest{size, reverse, r.Query.Get("next_token")}, cmp.Or(badSize, badReverse)
}

// Direction is -1 for a reversed list, and otherwise 1.
func (p PageRequest) Direction() int {
	if p.Reverse {
		return -1
	}
	return 1
}

// Reaches reports whether a key is on the page or after it.
func (p PageRequest) Reaches(key string) bool {
	return p.From == "" || p.Direction()*strings.Compare(key, p.From) >= 0
}

// Page sorts rows by key and returns the part that Nomad's ?reverse, ?next_token
// and ?per_page ask for, never nil. The rows must have passed ACLs and ?filter,
// because the key of the next one goes to the client. It is not for Shared routes.
func Page[T any](r *Request, rows []T, key func(T) string) ([]T, error) {
	asked, err := PageAsked(r)
	if err != nil {
		return nil, err
	}
	type keyed struct {
		key string
		row T
	}
	var sorted []keyed
	for _, row := range rows {
		if k := key(row); asked.Reaches(k) {
			sorted = append(sorted, keyed{k, row})
		}
	}
	slices.SortFunc(sorted, func(a, b keyed) int { return asked.Direction() * strings.Compare(a.key, b.key) })
	r.w.Header().Del(wire.NextTokenHeader) // from an earlier round of a blocking query
	if size := asked.Size; size > 0 && uint64(len(sorted)) > size {
		r.w.Header().Set(wire.NextTokenHeader, sorted[size].key)
		sorted = sorted[:size]
	}
	page := make([]T, len(sorted))
	for i, s := range sorted {
		page[i] = s.row
	}
	return page, nil
}

// FilteredPage is Page over the rows that ?filter keeps.
func FilteredPage[T any](r *Request, rows []T, key func(T) string) ([]T, error) {
	rows, err := Filter(r, rows)
	if err != nil {
		return nil, err
	}
	return Page(r, rows, key)
}
