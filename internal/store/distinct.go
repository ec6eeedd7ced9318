package store

import (
	"iter"
	"strings"
)

// Distinct yields the first row that has each value, in order of value. Its cost follows the number
// of values, not of rows. No value may be the start of another up to a Separator.
func (x *Index[R]) Distinct(s *Snapshot) iter.Seq[*R] { return x.DistinctUnder(s, "") }

// DistinctUnder is Distinct for the values that start with prefix.
func (x *Index[R]) DistinctUnder(s *Snapshot, prefix string) iter.Seq[*R] {
	return func(yield func(*R) bool) {
		for from := prefix; ; {
			var row *R
			s.trees[x.slot].Ascend(from, func(entry string, found any) bool {
				if !strings.HasPrefix(entry, prefix) {
					return false
				}
				row = found.(*R)
				for _, value := range x.values(row) {
					if strings.HasPrefix(entry, value+Separator) {
						from = pastPart(value)
					}
				}
				return false
			})
			if row == nil || !yield(row) {
				return
			}
		}
	}
}
