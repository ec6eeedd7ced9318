package search

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
	words "muster/internal/ops/search"
	"muster/internal/store"
)

// A share is how many of a group's allocations something holds for.
type share int

const (
	inNone share = iota
	inSome       // it may hold for any number of them
	inAll
)

// nameStarts returns how the names of a job's allocations begin, in lower case: one text such as "shop.web[" for each group.
func nameStarts(groups []string, jobID string) []string {
	starts := make([]string, len(groups))
	for i, group := range groups {
		starts[i] = strings.ToLower(jobID + "." + group + "[")
	}
	return starts
}

// namesHolding says how many of the names that are start, a number and "]" hold a word.
func namesHolding(start, word string) share {
	open, closed := strings.CutSuffix(word, "]")
	beforeNumber := strings.TrimRight(open, "0123456789")
	switch {
	case !closed && strings.Contains(start, word):
		return inAll
	case strings.Contains(start, word), strings.HasSuffix(start, beforeNumber):
		return inSome
	}
	return inNone
}

func findAllocs(f *finder) {
	queried := f.Words()
	named := jobsOfAllocIDs(f, queried)
	skip := func(j *state.Job) bool {
		if !f.includes(j.Namespace, "") {
			return true
		}
		return !named[j.JobRef] && countSteady(f, j, queried)
	}
	for a := range state.ScanAllocs(f.r.State, skip) {
		if f.includes(a.Job.Namespace, a.ID) {
			compareAlloc(f.Search, a)
		}
	}
}

// jobsOfAllocIDs returns the jobs of the allocations whose IDs start with one of the words.
func jobsOfAllocIDs(f *finder, queried []string) map[state.JobRef]bool {
	jobs := map[state.JobRef]bool{}
	for _, word := range queried {
		if len(word) < words.MinIDPrefix {
			continue
		}
		for a := range state.Allocs.Scan(f.r.State, word) {
			jobs[a.Job] = true
		}
	}
	return jobs
}

// countSteady counts a job's steady allocations that match, and reports true, if that can be done without reading them:
// either none matches, or all do and none would be among the results. No word may be the start of one's ID.
func countSteady(f *finder, j *state.Job, queried []string) bool {
	var shares []share
	starts := nameStarts(state.GroupNames(f.r.State, j.JobRef), j.ID)
	for _, start := range starts {
		matching := inAll
		for _, word := range queried {
			if word != api.AllocClientStatusRunning { // the only state of a steady allocation
				matching = min(matching, namesHolding(start, word))
			}
		}
		shares = append(shares, matching)
	}
	if slices.Max(shares) == inNone {
		return true
	}
	if slices.Min(shares) != inAll || slices.ContainsFunc(starts, func(start string) bool { return !f.Outranks(start) }) {
		return false
	}
	f.Count += j.CountSteady(f.r.State)
	return true
}

func compareAlloc(s *words.Search, a *state.Alloc) {
	is := states{
		a.Status, wordIf(a.Stopped && !a.Ended(), "stopping"), wordIf(a.Canary, "canary"), wordIf(a.Health != nil && !a.Health.Healthy, "unhealthy"),
	}
	var digits [20]byte
	index := string(strconv.AppendInt(digits[:0], int64(a.Index), 10))
	s.Name(a.Job.ID, ".", a.Group, "[", index, "]")
	s.ID(a.ID)
	s.State(is[:]...)
	s.State(wordIf(a.Stopped, "stopped"))
	s.EndRow(func() words.Result {
		return words.Result{Name: a.Name(), ID: a.ID, Namespace: a.Job.Namespace, Parent: a.Job.ID, Node: a.NodeName, States: is.list()}
	})
}

// allocsNamed is kind.objects for the allocations whose names may hold a text in lower case.
func (q *query) allocsNamed(k kind, text string) func(*store.Snapshot, string, string) iter.Seq[object] {
	skip := func(j *state.Job) bool {
		if !q.asks(j.Namespace) || !q.r.Allows(k.need(object{namespace: j.Namespace})) {
			return true
		}
		starts := nameStarts(state.GroupNames(q.r.State, j.JobRef), j.ID)
		return !slices.ContainsFunc(starts, func(start string) bool { return namesHolding(start, text) != inNone })
	}
	return func(s *store.Snapshot, _, _ string) iter.Seq[object] {
		return each(state.ScanAllocs(s, skip), func(a *state.Alloc) (string, string) { return a.ID, a.Job.Namespace })
	}
}
