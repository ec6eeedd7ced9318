package route

import (
	"slices"

	"muster/internal/api/filter"
	"muster/internal/api/wire"
)

// Matcher compiles the request's ?filter for rows of type T. They must have
// passed ACLs first, or the filter could probe hidden ones.
func Matcher[T any](r *Request) (func(T) bool, error) {
	matches, err := filter.Compile[T](r.Query.Get("filter"))
	if err != nil {
		return nil, wire.BadRequest("Invalid filter: %v", err)
	}
	return matches, nil
}

// Filter returns the rows that pass the request's filter, and never nil. It may overwrite rows.
func Filter[T any](r *Request, rows []T) ([]T, error) {
	matches, err := Matcher[T](r)
	if err != nil || rows == nil {
		return []T{}, err
	}
	return slices.DeleteFunc(rows, func(row T) bool { return !matches(row) }), nil
}
