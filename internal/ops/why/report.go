// Package why holds what every answer of `muster why` is made of.
//
// A feature explains its own subjects, in a route under [Path] whose handler fills an [Inquiry]. The handler reads
// a row only after [Inquiry.Sees], and anything beyond its own state with [Inquiry.Get], so a report holds nothing
// that the caller could not read itself. Both note what stayed out of sight.
package why

import (
	"fmt"
	"slices"
	"strings"
)

// Path is followed by the kind of subject and its name, such as job/shop.
const Path = "/v1/muster/why/"

// Limits of one Report.
const (
	maxFindings = 50
	maxGaps     = 50
	maxEvidence = 24   // lines in a finding
	maxText     = 2048 // bytes in a line
	maxNamed    = 5    // by List
)

// A Report says what is wrong with a subject. All is well only if it has neither Findings nor NotChecked.
type Report struct {
	// Subject is such as `job "shop"`.
	Subject  string
	Findings []Finding
	// Omitted counts the findings beyond the limit.
	Omitted    int `json:",omitempty"`
	NotChecked []Gap
	// Checked names the parts that were seen whole, with or without findings.
	Checked []string
	// Notes are facts that are no faults.
	Notes []string `json:",omitempty"`
}

// A Cause is a kind of fault, for programs to match on. docs/reference/why.md lists them.
type Cause string

// Unknown is the Cause of a subject that does not exist.
const Unknown Cause = "unknown-name"

// A Finding is one root cause.
type Finding struct {
	Cause Cause
	// Problem is a sentence, with amounts in the job file's units.
	Problem  string
	Evidence []string
	// Fix is the command or change that would mend it.
	Fix string
}

// A Gap is a part that could not be looked at.
type Gap struct {
	Part   string
	Reason string
	// Permission is what the token lacks, if that is the reason.
	Permission string `json:",omitempty"`
}

// NewReport returns a report with nothing in it. kind is such as "job".
func NewReport(kind, name string) *Report {
	return &Report{Subject: fmt.Sprintf("%s %.200q", kind, name), Findings: []Finding{}, NotChecked: []Gap{}, Checked: []string{}}
}

func clip(text string) string {
	if len(text) > maxText {
		text = text[:maxText] + "…"
	}
	return strings.ToValidUTF8(text, "")
}

// Find adds a finding. One with the same cause and problem as an earlier one only adds its evidence to that.
func (r *Report) Find(f Finding) {
	evidence := f.Evidence
	f.Problem = clip(f.Problem)
	f.Fix = clip(f.Fix)
	f.Evidence = []string{}
	i := slices.IndexFunc(r.Findings, func(known Finding) bool { return known.Cause == f.Cause && known.Problem == f.Problem })
	if i < 0 && len(r.Findings) == maxFindings {
		r.Omitted++
		return
	}
	if i < 0 {
		i = len(r.Findings)
		r.Findings = append(r.Findings, f)
	}
	for _, line := range evidence {
		if kept := &r.Findings[i].Evidence; line != "" && len(*kept) < maxEvidence && !slices.Contains(*kept, clip(line)) {
			*kept = append(*kept, clip(line))
		}
	}
}

// Has reports whether a finding has one of the causes.
func (r *Report) Has(causes ...Cause) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return slices.Contains(causes, f.Cause) })
}

// Saw records that a part was looked at. It counts only if nothing of that part is skipped, before or after.
func (r *Report) Saw(part string) {
	if !slices.Contains(r.Checked, part) && !slices.ContainsFunc(r.NotChecked, func(g Gap) bool { return g.Part == part }) {
		r.Checked = append(r.Checked, part)
	}
}

// Skip records that a part, or some of it, could not be looked at.
func (r *Report) Skip(g Gap) {
	g.Reason = clip(g.Reason)
	r.Checked = slices.DeleteFunc(r.Checked, func(part string) bool { return part == g.Part })
	known := slices.ContainsFunc(r.NotChecked, func(other Gap) bool { return other.Part == g.Part })
	if !slices.Contains(r.NotChecked, g) && (!known || len(r.NotChecked) < maxGaps) {
		r.NotChecked = append(r.NotChecked, g)
	}
}

// Note adds a fact that is no fault.
func (r *Report) Note(format string, args ...any) {
	if note := clip(fmt.Sprintf(format, args...)); len(r.Notes) < maxFindings && !slices.Contains(r.Notes, note) {
		r.Notes = append(r.Notes, note)
	}
}

// Merge adds all of another report, which is about something that the subject depends on.
func (r *Report) Merge(other *Report) {
	for _, f := range other.Findings {
		r.Find(f)
	}
	r.Omitted += other.Omitted
	for _, g := range other.NotChecked {
		r.Skip(g)
	}
	for _, part := range other.Checked {
		r.Saw(part)
	}
	for _, note := range other.Notes {
		r.Note("%s", note)
	}
}

// List names the first few, and counts the rest.
func List(names []string) string {
	if len(names) > maxNamed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return strings.Join(names, ", ")
}

// Count is such as "1 node" or "2 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
