package store

import (
	"iter"
	"slices"
	"strings"
)

// maxTopicIndexes bounds the topics whose last change is remembered, including those of deleted
// rows. It is part of the stored format, because all servers must forget the same topics.
const maxTopicIndexes = 1 << 18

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
		touched, _ := s.topicIndexes.Get(topic.name)
		return max(index, touched)
	}
	for _, touched := range s.TopicIndexes(topic.name) {
		index = max(index, touched)
	}
	return index
}

// Floor is the index of every topic whose last change is not remembered.
func (s *Snapshot) Floor() uint64 { return s.floor }

// TopicIndexes yields the remembered topics that start with prefix, each with the index of its last change.
func (s *Snapshot) TopicIndexes(prefix string) iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		s.topicIndexes.Ascend(prefix, func(name string, index uint64) bool {
			return strings.HasPrefix(name, prefix) && yield(name, index)
		})
	}
}

// forgetOldTopics drops the older half of the topics' indexes once there are too many, and raises the floor
// to the newest that it dropped. The cost is one early return for each blocking query on those topics.
func (s *Snapshot) forgetOldTopics() {
	if s.topicIndexes.Len() <= maxTopicIndexes {
		return
	}
	names, indexes := s.topicIndexes.KeyValues()
	s.floor = slices.Sorted(slices.Values(indexes))[len(indexes)/2]
	for i, name := range names {
		if indexes[i] <= s.floor {
			s.topicIndexes.Delete(name)
		}
	}
}

// Advance gives every topic of a decoded snapshot an index above all the indexes in it and in current.
// A restore does this so that neither a reader's index nor the level goes back. It also runs the hooks of OnRestore.
func (s *Snapshot) Advance(current *Snapshot) {
	s.Level = max(s.Level, current.Level)
	s.Index = max(s.Index, current.Index) + 1
	s.floor = s.Index
	s.runRestoreHooks(current)
	s.topicIndexes.Clear()
}
