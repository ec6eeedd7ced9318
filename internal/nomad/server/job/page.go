package job

import (
	"cmp"
	"slices"
	"strings"

	"muster/internal/api/route"
	"muster/internal/nomad/authz"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

// maxByPrefix is the most rows that are found by the prefix of their IDs and then sorted.
// If more have the prefix, they are common enough to be found in order of age.
const maxByPrefix = 8192

// An AgeList is a list of rows that have IDs, oldest first.
type AgeList[R any] struct {
	Table *store.Table[R] // by ID
	ByAge *store.Index[R] // such as state.AllocsByAge
	Place func(*R) (namespace string, createIndex uint64)
}

// key orders the list, and is the token of the page that starts with row.
func (l AgeList[R]) key(row *R) string {
	_, createIndex := l.Place(row)
	return state.Age(createIndex) + "." + l.Table.KeyOf(row)
}

// Page returns the page that a request asks for, of the rows in scope that have its ?prefix and that keep accepts.
// It reads no further than the page's end.
func (l AgeList[R]) Page(r *route.Request, scope authz.Scope, keep func(*R) bool) ([]*R, error) {
	asked, err := route.PageAsked(r)
	if err != nil {
		return nil, err
	}
	// Each namespace that has rows is asked about, so the mark on a shortened list depends on no parameter.
	namespaces := slices.DeleteFunc(slices.Collect(l.ByAge.FirstParts(r.State)), func(name string) bool { return !scope.Includes(name) })
	prefix := strings.ToLower(r.Query.Get("prefix"))
	return route.Page(r, l.candidates(r.State, namespaces, prefix, asked, keep), l.key)
}

// candidates returns some of the list's rows, among which are the page's and the first of the next page. namespaces are in order.
func (l AgeList[R]) candidates(s *store.Snapshot, namespaces []string, prefix string, asked route.PageRequest, keep func(*R) bool) []*R {
	if rows, few := l.withPrefix(s, prefix); few {
		return slices.DeleteFunc(rows, func(row *R) bool {
			namespace, _ := l.Place(row)
			_, visible := slices.BinarySearch(namespaces, namespace)
			return !visible || !keep(row)
		})
	}
	var rows []*R
	var last *R // the row after the page, among the namespaces so far
	order := func(a, b *R) int { return asked.Direction() * l.compare(a, b) }
	for _, namespace := range namespaces {
		var found uint64
		for row := range l.ByAge.Walk(s, store.Key(namespace, ""), entryOf(asked.From), asked.Reverse) {
			if asked.Size > 0 && found > asked.Size || last != nil && order(row, last) > 0 {
				break
			}
			if strings.HasPrefix(l.Table.KeyOf(row), prefix) && asked.Reaches(l.key(row)) && keep(row) {
				rows = append(rows, row)
				found++
			}
		}
		if asked.Size > 0 && uint64(len(rows)) > asked.Size {
			slices.SortFunc(rows, order)
			rows = rows[:asked.Size+1]
			last = rows[asked.Size]
		}
	}
	return rows
}

// withPrefix returns the rows whose IDs have a prefix, if there is one and they are few.
func (l AgeList[R]) withPrefix(s *store.Snapshot, prefix string) (rows []*R, few bool) {
	if prefix == "" {
		return nil, false
	}
	for row := range l.Table.Scan(s, prefix) {
		if len(rows) == maxByPrefix {
			return nil, false
		}
		rows = append(rows, row)
	}
	return rows, true
}

// compare orders rows as their keys do.
func (l AgeList[R]) compare(a, b *R) int {
	_, indexA := l.Place(a)
	_, indexB := l.Place(b)
	return cmp.Or(cmp.Compare(indexA, indexB), strings.Compare(l.Table.KeyOf(a), l.Table.KeyOf(b)))
}

// entryOf returns where in a namespace's part of the index a page's token points, or "" if it is no key.
func entryOf(token string) string {
	if age, id, _ := strings.Cut(token, "."); len(age) == state.AgeLength && id != "" {
		return store.Key(age, id)
	}
	return ""
}
