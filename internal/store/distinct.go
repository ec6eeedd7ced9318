package store

import (
	"iter"
	"strings"
)

// Distinct yields the first row that has each value, in order of value. Its cost follows the number
// of values, not of rows. No value may be the start of another up to a Separator.
func (x *Index[R]) Distinct(s *Snapshot) iter.Seq[*R] {
	const afterSeparator = "\x01"
	return func(yield func(*R) bool) {
		for from := ""; ; {
			var row *R
			s.trees[x.slot].Ascend(from, func(entry string, found any) bool {
				row = found.(*R)
				for _, value := range x.values(row) {
					if strings.HasPrefix(entry, value+Separator) {
						from = value + afterSeparator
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
