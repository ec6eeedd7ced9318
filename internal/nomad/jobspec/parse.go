package jobspec

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/nomad/api"
	"github.com/zclconf/go-cty/cty"
)

// Input is a job file and the values for its variables. Vars override VarFiles,
// which override Env; within each, the last wins.
type Input struct {
	Name     string   // for messages
	Source   []byte   // HCL or JSON
	Vars     []string // name=value, as given to -var
	VarFiles []File
	Env      []string // the environment; only NOMAD_VAR_name=value counts
	Dir      string   // where file() starts from; empty forbids every function that looks at the machine
	Lenient  bool     // ignore values for variables that the job does not declare
}

// A File is a variable file, in HCL or JSON.
type File struct {
	Name   string
	Source []byte
}

// Parse reads a job file. It fills no defaults beyond those that Nomad's CLI
// fills, and leaves checking the job to Prepare. The error is Faults.
func Parse(in Input) (*api.Job, error) {
	in.Name = cmp.Or(in.Name, "input.hcl")
	in.Source = normalizeText(in.Source)
	r := &reader{budget: maxWork, sources: map[string][]byte{in.Name: in.Source}, metered: map[hclsyntax.Expression]*metered{}}
	var job *api.Job
	if isJSON(in.Source) {
		job = r.jsonFile(in)
	} else if body, diags := parseHCL(in.Name, in.Source); r.record(diags) {
		job = r.hclFile(in, body)
	}
	if r.limitErr != nil {
		r.faults = nil // they follow from the work that was cut short
		r.record(r.limitErr)
	}
	if r.faults != nil {
		return nil, r.faults
	}
	return job, nil
}

// A reader holds the state of one call of Parse.
type reader struct {
	faults   Faults
	sources  map[string][]byte
	metered  map[hclsyntax.Expression]*metered
	budget   float64         // the work that evaluation may still do
	limitErr hcl.Diagnostics // the limit that was exceeded, if any
}

// record records the errors among diags, and reports whether there were none.
func (r *reader) record(diags hcl.Diagnostics) bool {
	for _, diag := range diags {
		cause := diag.Summary
		if diag.Detail != "" {
			cause += ": " + strings.Join(strings.Fields(diag.Detail), " ")
		}
		at := value(diag.Subject)
		fault := Fault{File: at.Filename, Line: at.Start.Line, Cause: truncate(cause, 500)}
		known := func(f Fault) bool { return f.File == fault.File && f.Line == fault.Line && f.Cause == fault.Cause }
		if diag.Severity == hcl.DiagError && len(r.faults) < maxFaults && !slices.ContainsFunc(r.faults, known) {
			r.faults = append(r.faults, fault)
		}
	}
	return !diags.HasErrors()
}

func (r *reader) fail(at hcl.Range, format string, args ...any) {
	r.record(problem(at, format, args...))
}

func (r *reader) hclFile(in Input, body *hclsyntax.Body) *api.Job {
	known := []string{"job", "variable", "variables", "locals"}
	for _, attr := range attributes(body) {
		r.fail(attr.NameRange, "%q is set outside the job block", attr.Name)
	}
	blocks := map[string][]*hclsyntax.Block{}
	for _, block := range body.Blocks {
		labels := 0
		if block.Type == "job" || block.Type == "variable" {
			labels = 1
		}
		if !slices.Contains(known, block.Type) {
			r.fail(block.TypeRange, "a job file has no block %q%s", block.Type, suggest(block.Type, known))
		} else if r.checkLabels(block.TypeRange, block.Type, block.Labels, labels) {
			blocks[block.Type] = append(blocks[block.Type], block)
		}
	}
	if jobs := blocks["job"]; len(jobs) > 1 {
		r.fail(jobs[1].TypeRange, "a file holds one job, and the first is at line %d", jobs[0].TypeRange.Start.Line)
	} else if len(jobs) == 0 && r.faults == nil {
		r.fail(hcl.Range{Filename: in.Name}, "the file has no job block")
	}

	scope := &hcl.EvalContext{Functions: r.functions(in.Dir), Variables: map[string]cty.Value{}}
	if r.faults == nil {
		r.variables(in, blocks["variable"], blocks["variables"], scope)
	}
	if r.faults == nil {
		r.locals(blocks["locals"], scope)
	}
	if r.faults != nil {
		return nil
	}
	return r.job(blocks["job"][0], scope)
}

// checkLabels reports whether a block has the wanted number of labels, and records a fault if it does not.
func (r *reader) checkLabels(at hcl.Range, kind string, labels []string, want int) bool {
	if len(labels) != want && want == 0 {
		r.fail(at, "a %s block takes no label", kind)
	} else if len(labels) != want {
		r.fail(at, `a %s block takes one label, as in %s "name" { ... }`, kind, kind)
	}
	return len(labels) == want
}

// attributes returns a body's attributes in the order of the file.
func attributes(body *hclsyntax.Body) (all []*hclsyntax.Attribute) {
	for _, attr := range body.Attributes {
		all = append(all, attr)
	}
	slices.SortFunc(all, func(a, b *hclsyntax.Attribute) int { return a.NameRange.Start.Byte - b.NameRange.Start.Byte })
	return all
}

// onlyAttributes returns the attributes of a body that may hold no block.
func (r *reader) onlyAttributes(body *hclsyntax.Body) []*hclsyntax.Attribute {
	for _, block := range body.Blocks {
		r.fail(block.TypeRange, "%q cannot be a block here; write %s = ...", block.Type, block.Type)
	}
	return attributes(body)
}

// checkAttributes reports the attributes of a body that are not among known.
func (r *reader) checkAttributes(kind string, body *hclsyntax.Body, known ...string) {
	for _, attr := range attributes(body) {
		if !slices.Contains(known, attr.Name) {
			r.fail(attr.NameRange, "%s has no setting %q%s", kind, attr.Name, suggest(attr.Name, known))
		}
	}
}
