package search

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func names(t *testing.T, text string, limit int, rows ...string) (int, []string) {
	query, err := newQuery(text, limit)
	if err != nil {
		t.Skip(err)
	}
	s := query.Start()
	for _, name := range rows {
		s.Name(name)
		s.EndRow(func() Result { return Result{Name: name} })
	}
	var found []string
	for _, result := range s.Results {
		found = append(found, result.Name)
	}
	return s.Count, found
}

func TestTheBestAreKeptAndAllAreCounted(t *testing.T) {
	count, got := names(t, " wÉb ", 3, "a-wéb", "b-wéb", "db", "wéb-1", "c-wéb", "WÉB")
	if want := []string{"WÉB", "wéb-1", "a-wéb"}; count != 5 || !slices.Equal(got, want) {
		t.Errorf("found %d, %q; want 5, %q", count, got, want)
	}
}

func FuzzSearch(f *testing.F) {
	f.Add("App  port", "app/PORT")
	f.Add("app db", "app/port")
	f.Add("", "İstanbul")
	f.Fuzz(func(t *testing.T, query, name string) {
		count, _ := names(t, query, 1, name)
		lacks := func(word string) bool { return !strings.Contains(strings.ToLower(name), word) }
		want := !slices.ContainsFunc(strings.Fields(strings.ToLower(query)), lacks)
		if utf8.ValidString(query+name) && want != (count == 1) {
			t.Errorf("%q in %q: found %d, want a match: %v", query, name, count, want)
		}
	})
}
