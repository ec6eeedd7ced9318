package analysis

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"strings"

	"muster/internal/acl"
)

// ErrTooComplex means that globs overlap in too many ways to try them all.
var ErrTooComplex = errors.New("the rules' patterns overlap in too many ways to compare exactly")

// maxSteps bounds the work on one set of globs, at about a second. Patterns with
// one star cost little; each further *text* can double the work.
const maxSteps = 1 << 22

// representativeNames returns names that stand for all names: for any name there is one
// here that exactly the same rules match.
func representativeNames(rules []*acl.Rule) ([]string, error) {
	names := []string{}
	globbed := false
	for _, rule := range rules {
		names = append(names, rule.Name)
		globbed = globbed || rule.Match == acl.Glob
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if globbed {
		return representativeGlobNames(names)
	}
	var found []string
	for _, name := range append([]string{""}, names...) {
		found = append(found, nameUnder(name, names))
	}
	return append(found, names...), nil
}

// nameUnder returns a name that starts with prefix, and that matches none of the sorted names that are longer than prefix.
func nameUnder(prefix string, names []string) string {
	return prefix + string(unusedRune(func(next rune) bool {
		i, _ := slices.BinarySearch(names, prefix+string(next))
		return i < len(names) && strings.HasPrefix(names[i], prefix+string(next))
	}))
}

// unusedRune returns a character, a plain one if it can, that is not taken.
func unusedRune(taken func(rune) bool) rune {
	for _, next := range "xyzqabcdefghijklmnoprstuvw0123456789" {
		if !taken(next) {
			return next
		}
	}
	next := 'À'
	for taken(next) {
		next++
	}
	return next
}

// representativeGlobNames walks all the patterns at once, breadth first. A state is the set of places in the
// patterns that a name can have reached. The patterns whose ends are in that set are those that match the name.
func representativeGlobNames(patterns []string) ([]string, error) {
	const end = -1
	var text []rune // all the patterns, each followed by end
	var start []int
	enter := func(places []int, at int) []int { // a star may match nothing
		for ; text[at] == '*'; at++ {
			places = append(places, at)
		}
		return append(places, at)
	}
	for _, pattern := range patterns {
		at := len(text)
		text = append(append(text, []rune(pattern)...), end)
		start = enter(start, at)
	}
	type state struct {
		name   string
		places []int
	}
	var found []string
	seen, matched := map[string]bool{}, map[string]bool{}
	for queue, steps := []state{{"", start}}, 0; len(queue) > 0; queue = queue[1:] {
		var starred []int
		moves := map[rune][]int{}
		for _, at := range queue[0].places {
			if next := text[at]; next == '*' {
				starred = enter(starred, at)
			} else if next != end {
				moves[next] = enter(moves[next], at+1)
			}
		}
		other := unusedRune(func(next rune) bool { return moves[next] != nil })
		for _, next := range append([]rune{other}, slices.Sorted(maps.Keys(moves))...) {
			places := slices.Concat(starred, moves[next])
			steps += len(places) + len(queue[0].name)
			if steps > maxSteps {
				return nil, ErrTooComplex
			}
			slices.Sort(places)
			places = slices.Compact(places)
			if isNew := markSeen(seen, places); !isNew {
				continue
			}
			name := queue[0].name + string(next)
			queue = append(queue, state{name, places})
			ends := slices.DeleteFunc(slices.Clone(places), func(at int) bool { return text[at] != end })
			if isNew := markSeen(matched, ends); isNew {
				found = append(found, name)
			}
		}
	}
	return found, nil
}

// markSeen adds places to seen, and reports whether they were new.
func markSeen(seen map[string]bool, places []int) bool {
	var key []byte
	for _, at := range places {
		key = binary.AppendUvarint(key, uint64(at))
	}
	if seen[string(key)] {
		return false
	}
	seen[string(key)] = true
	return true
}
