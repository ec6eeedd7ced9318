package jobspec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agext/levenshtein"

	"muster/internal/lib/hcltree"
)

// A Fault is one thing wrong with a job.
type Fault struct {
	// Path leads from the job to the setting, in a job file's words: group, web,
	// task, app, resources, memory. A block that may repeat and has no label is
	// followed by its position, counted from 1.
	Path  []string
	Cause string
	File  string `json:",omitempty"` // set by Parse and Locate
	Line  int    `json:",omitempty"`
}

// Faults is everything found wrong with a job, up to 50 faults.
type Faults []Fault

var (
	labelled = []string{"group", "task", "port", "reserved_ports", "action", "target", "volume", "secret", "device"}
	numbered = []string{"constraint", "affinity", "spread", "service", "check", "template", "identity", "network", "link", "volume_mount"}
)

// A step is one block or setting of a Path, with its label or position if it has one.
type step struct{ name, label string }

func steps(path []string) (all []step) {
	for i := 0; i < len(path); i++ {
		next := step{name: path[i]}
		if i+1 < len(path) && (slices.Contains(labelled, next.name) || slices.Contains(numbered, next.name)) {
			i++
			next.label = path[i]
		}
		all = append(all, next)
	}
	return all
}

func (f Fault) String() string {
	var blocks []string
	all := steps(f.Path)
	for i, s := range all {
		switch {
		case s.label != "" && slices.Contains(labelled, s.name):
			blocks = append(blocks, fmt.Sprintf("%s %q", s.name, truncate(s.label, 128)))
		case s.label != "":
			blocks = append(blocks, s.name+" "+s.label)
		case i < len(all)-1 && s.name != "resources": // the cause names the last step
			blocks = append(blocks, s.name)
		}
	}
	text := f.Cause
	if len(blocks) > 0 {
		text = strings.Join(blocks, ", ") + ": " + text
	}
	switch {
	case f.Line > 0:
		return fmt.Sprintf("%s:%d: %s", f.File, f.Line, text)
	case f.File != "":
		return f.File + ": " + text
	}
	return text
}

// Lines returns one message for each fault.
func (f Faults) Lines() (lines []string) {
	for _, fault := range f {
		lines = append(lines, fault.String())
	}
	return lines
}

func (f Faults) Error() string { return strings.Join(f.Lines(), "\n") }

// suggest returns the ending for a message about an unknown name, or "" if no known name is like it.
func suggest(name string, known []string) string {
	name = strings.ToLower(truncate(name, 64))
	known = slices.DeleteFunc(slices.Clone(known), func(candidate string) bool { return len(candidate) > 64 })
	nearest := hcltree.Nearest(name, known)
	if nearest == "" || levenshtein.Distance(name, strings.ToLower(nearest), nil) > max(2, len(name)/3) {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", nearest)
}

func (f *Faults) add(path []string, format string, args []any) {
	switch {
	case len(*f) < maxFaults:
		*f = append(*f, Fault{Path: path, Cause: truncate(fmt.Sprintf(format, args...), 500)})
	case len(*f) == maxFaults:
		*f = append(*f, Fault{Cause: fmt.Sprintf("and more after these %d", maxFaults)})
	}
}

func truncate(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "..."
}
