package store

import (
	"iter"
	"strings"
)

// Walk yields the rows whose entries start with prefix, from the entry prefix+from on, in either direction.
// An entry is Key(value, the row's key). An empty from means all of them. prefix is empty or ends with Separator.
func (x *Index[R]) Walk(s *Snapshot, prefix, from string, reverse bool) iter.Seq[*R] {
	return func(yield func(*R) bool) {
		visit := func(key string, row any) bool { return strings.HasPrefix(key, prefix) && yield(row.(*R)) }
		rows := s.trees[x.slot]
		switch {
		case !reverse:
			rows.Ascend(prefix+from, visit)
		case from != "":
			rows.Descend(prefix+from, visit)
		default:
			end := pastPart(strings.TrimSuffix(prefix, Separator))
			rows.Descend(end, visit) // no entry is end itself, since an entry has a Separator after its first part
		}
	}
}

// After yields the rows whose values follow value, in order of value. All the index's values must have the same number of parts.
func (x *Index[R]) After(s *Snapshot, value string) iter.Seq[*R] {
	return x.Walk(s, "", pastPart(value), false)
}

// FirstParts yields the distinct first parts of the index's values, in order, with one look-up for each.
func (x *Index[R]) FirstParts(s *Snapshot) iter.Seq[string] {
	return func(yield func(string) bool) {
		for from, more := "", true; more; {
			more = false
			s.trees[x.slot].Ascend(from, func(key string, _ any) bool {
				part, _, _ := strings.Cut(key, Separator)
				from = pastPart(part)
				more = yield(part)
				return false
			})
		}
	}
}

// pastPart returns the least string that follows all the keys with that first part.
func pastPart(part string) string { return part + "\x01" }
