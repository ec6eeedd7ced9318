package store

import (
	"iter"
	"slices"
	"strings"
)

// maxMarks bounds the topics whose last change is remembered, deleted things
// included. It is part of the format: all servers must forget alike.
const maxMarks = 1 << 18

// A Topic names what a reader asked for, such as one service or one key prefix,
// however many rows that covers. Commands touch topics by name.
type Topic struct {
	name   string
	prefix bool
}

// Exactly is the topic with that name.
func Exactly(name string) Topic { return Topic{name: name} }

// Under is all the topics whose names start with prefix.
func Under(prefix string) Topic { return Topic{name: prefix, prefix: true} }

// IndexOf returns an index no older than topic's last change. It never goes
// back, not even after a delete or a restore, and it is never 0.
func (s *Snapshot) IndexOf(topic Topic) uint64 {
	index := s.floor
	if !topic.prefix {
		mark, _ := s.marks.Get(topic.name)
		return max(index, mark)
	}
	for _, mark := range s.Marks(topic.name) {
		index = max(index, mark)
	}
	return index
}

// Floor is the index of every topic that has no mark.
func (s *Snapshot) Floor() uint64 { return s.floor }

// Marks yields the remembered topics that start with prefix, each with its last change.
func (s *Snapshot) Marks(prefix string) iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		s.marks.Ascend(prefix, func(name string, mark uint64) bool {
			return strings.HasPrefix(name, prefix) && yield(name, mark)
		})
	}
}

// forgetOldMarks drops the older half of too many marks and raises the floor
// over them. The cost is one early return for each blocking query on those topics.
func (s *Snapshot) forgetOldMarks() {
	if s.marks.Len() <= maxMarks {
		return
	}
	names, marks := s.marks.KeyValues()
	s.floor = slices.Sorted(slices.Values(marks))[len(marks)/2]
	for i, name := range names {
		if marks[i] <= s.floor {
			s.marks.Delete(name)
		}
	}
}

// Advance makes a decoded snapshot look newer than current, and than itself, in every
// topic. A restore does this so that neither a reader's index nor the level goes back.
func (s *Snapshot) Advance(current *Snapshot) {
	s.Level = max(s.Level, current.Level)
	s.Index = max(s.Index, current.Index) + 1
	s.floor = s.Index
	s.marks.Clear()
}
