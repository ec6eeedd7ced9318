package route

import (
	"slices"
	"strings"

	"muster/internal/api/wire"
)

// Page sorts rows by key and returns the part that Nomad's ?reverse, ?next_token
// and ?per_page ask for, never nil. The rows must have passed ACLs and ?filter,
// because the key of the next one goes to the client. It is not for Shared routes.
func Page[T any](r *Request, rows []T, key func(T) string) ([]T, error) {
	size, err := r.Uint("per_page")
	if err != nil {
		return nil, err
	}
	reverse, err := r.Bool("reverse")
	if err != nil {
		return nil, err
	}
	type keyed struct {
		key string
		row T
	}
	direction := 1
	if reverse {
		direction = -1
	}
	from := r.Query.Get("next_token")
	var sorted []keyed
	for _, row := range rows {
		if k := key(row); from == "" || direction*strings.Compare(k, from) >= 0 {
			sorted = append(sorted, keyed{k, row})
		}
	}
	slices.SortFunc(sorted, func(a, b keyed) int { return direction * strings.Compare(a.key, b.key) })
	r.w.Header().Del(wire.NextTokenHeader) // from an earlier round of a blocking query
	if size > 0 && uint64(len(sorted)) > size {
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
