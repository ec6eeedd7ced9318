package migrate

import (
	"fmt"
	"slices"

	"muster/internal/cli/command"
)

// maxListed is how many findings of one kind and state are listed. All are counted.
const maxListed = 10_000

// A state says in what way the two sides differ in an object.
type state string

const (
	notCarried   state = "not carried"
	missing      state = "missing"
	differs      state = "differs"
	onlyInTarget state = "only in target"
)

// A finding is an object in which the two sides differ. It never holds a value, and so no secret.
type finding struct {
	Kind, Name string
	State      state
	Reason     string
}

// A tally counts the objects of one kind. Created and Replaced are this run's writes, and the rest is from the comparison.
type tally struct {
	Kind                                              string
	Created, Replaced                                 int
	Equal, Missing, Differs, NotCarried, OnlyInTarget int
}

type report struct {
	DryRun, Equal bool
	Kinds         []*tally
	Findings      []finding
	Notes         []string `json:",omitempty"` // what is worth knowing, and no difference
	Unlisted      int      `json:",omitempty"`
}

func (r *report) tally(kind string) *tally {
	if i := slices.IndexFunc(r.Kinds, func(t *tally) bool { return t.Kind == kind }); i >= 0 {
		return r.Kinds[i]
	}
	r.Kinds = append(r.Kinds, &tally{Kind: kind})
	return r.Kinds[len(r.Kinds)-1]
}

// addFinding records a finding, in the pass that compares.
func (m *migration) addFinding(kind, name string, s state, reason string) {
	if m.writing {
		return
	}
	t := m.report.tally(kind)
	count := map[state]*int{notCarried: &t.NotCarried, missing: &t.Missing, differs: &t.Differs, onlyInTarget: &t.OnlyInTarget}[s]
	*count++
	switch {
	case s == missing && m.dryRun: // Nearly everything is missing in a dry run, so it is only counted.
	case *count > maxListed:
		m.report.Unlisted++
	default:
		m.report.Findings = append(m.report.Findings, finding{kind, name, s, reason})
	}
}

func (m *migration) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !m.writing && !slices.Contains(m.report.Notes, text) {
		m.report.Notes = append(m.report.Notes, text)
	}
}

// print prints the report, and returns a Failure unless the two sides are equal.
func (r *report) print(t command.Terminal, asJSON bool) error {
	r.Equal = !slices.ContainsFunc(r.Kinds, func(k *tally) bool { return k.Missing+k.Differs+k.NotCarried+k.OnlyInTarget > 0 })
	if r.Findings == nil {
		r.Findings = []finding{}
	}
	if !asJSON {
		r.printPretty(t)
	} else if err := t.JSON(r); err != nil {
		return err
	}
	if !r.Equal {
		return &command.Failure{Code: 2}
	}
	return nil
}

func (r *report) printPretty(t command.Terminal) {
	for _, f := range r.Findings {
		t.Printf("%s: %s %q: %s\n", string(f.State), f.Kind, f.Name, f.Reason)
	}
	if r.Unlisted > 0 {
		t.Printf("%d more are only counted.\n", r.Unlisted)
	}
	for _, note := range r.Notes {
		t.Printf("Note: %s\n", note)
	}
	rows := [][]string{{"Kind", "Created", "Replaced", "Equal", "Missing", "Differs", "Not carried", "Only in target"}}
	for _, k := range r.Kinds {
		row := []string{k.Kind}
		for _, n := range []int{k.Created, k.Replaced, k.Equal, k.Missing, k.Differs, k.NotCarried, k.OnlyInTarget} {
			row = append(row, fmt.Sprint(n))
		}
		rows = append(rows, row)
	}
	t.Table(2, rows)
	switch {
	case r.Equal:
		t.Printf("Both sides are equal.\n")
	case r.DryRun:
		t.Printf("Nothing was written. A run would create what is missing.\n")
	default:
		t.Printf("The two sides are not equal: see the list above.\n")
	}
}
