package search_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api/contexts"

	"muster/internal/nomad/server/diagnose"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
	"muster/internal/ops/search"
)

// Searches and the list of jobs leave the steady allocations of large jobs unread.
func TestLargeJobsAreSearchedAndCountedAsIfEachAllocationWereRead(t *testing.T) {
	t.Parallel()
	c := servertest.New(t)
	c.AddNode("east")
	tiny := "ephemeral_disk { size = 101 }" + servertest.Task(10, 10, "one")
	const onlyOnce = "reschedule {\nattempts = 0\nunlimited = false\n}\nupdate { max_parallel = 0 }"
	c.Run("Shop-1", onlyOnce, "count = 45\n"+tiny)
	c.Run("my-shop", onlyOnce+"\ngroup \"db7\" {\ncount = 20\n"+tiny+"}", "count = 25\n"+tiny)
	c.Run("shop-small", onlyOnce, "count = 3\n"+tiny)
	c.Run("workshop", onlyOnce, "count = 45\n"+tiny)
	random := rand.New(rand.NewPCG(1, 2))
	for a := range state.Allocs.Scan(c.State(), "") {
		c.Report([]string{"pending", "failed", servertest.Unhealthy, "running"}[min(a.Index%15, 3)], a)
	}
	allocs := slices.Collect(state.Allocs.Scan(c.State(), ""))

	var jobs []diagnose.JobOverview
	c.Do(root, "GET", "/v1/muster/jobs", nil).Want(http.StatusOK).Into(&jobs)
	for _, j := range jobs {
		running := slices.DeleteFunc(c.Active(j.ID), func(a *state.Alloc) bool { return a.Status != "running" || a.Health != nil })
		if j.Health.Allocs.Running != len(running) {
			t.Errorf("%s has %d running allocations, want %d", j.ID, j.Health.Allocs.Running, len(running))
		}
	}

	word := func() string {
		a := allocs[random.IntN(len(allocs))]
		name := strings.ToLower(a.Name())
		from := random.IntN(len(name))
		part := name[from : from+1+random.IntN(len(name)-from)]
		return []string{part, part, part, name, "shop", "running", "failed", "unhealthy", a.ID[:4], "absent"}[random.IntN(10)]
	}
	matches := func(a *state.Alloc, word string) bool {
		return strings.Contains(strings.ToLower(a.Name()), word) || len(word) >= search.MinIDPrefix && strings.HasPrefix(a.ID, word) ||
			word == a.Status || word == "unhealthy" && a.Health != nil
	}
	for range 400 {
		words := []string{word(), word()}[:1+random.IntN(2)]
		want := slices.DeleteFunc(slices.Clone(allocs), func(a *state.Alloc) bool {
			return slices.ContainsFunc(words, func(word string) bool { return !matches(a, word) })
		})
		find := func(limit int) search.Found {
			groups := make([]search.Group, 1)
			c.Do(root, "GET", fmt.Sprint(wordsPath, url.QueryEscape(strings.Join(words, " ")), "&kind=allocations&limit=", limit), nil).Want(http.StatusOK).Into(&groups)
			return append(groups, search.Group{})[0].Found
		}
		// With room for all the results, nothing that matches is counted unread.
		few, all := find(3), find(1000)
		if few.Count != len(want) || len(all.Results) != len(want) {
			t.Fatalf("%q counts %d and lists %d, want %d", words, few.Count, len(all.Results), len(want))
		}
		for i, result := range few.Results {
			if result.ID != all.Results[i].ID {
				t.Fatalf("%q: result %d is %s, want %s", words, i, result.Name, all.Results[i].Name)
			}
		}

		if len(words[0]) < 2 {
			continue
		}
		named := slices.DeleteFunc(slices.Clone(allocs), func(a *state.Alloc) bool { return !strings.Contains(strings.ToLower(a.Name()), words[0]) })
		fuzzy, _, err := c.API.Search().FuzzySearch(words[0], contexts.Allocs, nil)
		c.Must(err)
		if got := len(fuzzy.Matches[contexts.Allocs]); got != min(len(named), 100) {
			t.Fatalf("a fuzzy search for %q finds %d of %d", words[0], got, len(named))
		}
	}
}
