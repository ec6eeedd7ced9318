package jobspec

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"text/template/parse"

	"github.com/hashicorp/nomad/api"
)

// A TemplateCall is a call of a function in a template's text.
type TemplateCall struct {
	Destination string // of the template
	Function    string
	// Argument is the first one. It is empty unless the template gives it literally.
	Argument string
	// HasMore says that other arguments follow it.
	HasMore bool
}

// TemplateCalls returns the distinct calls in each task's templates. It leaves out the
// templates that the job's check does not parse: those with a source, and those past its limits.
func TemplateCalls(job *api.Job) map[*api.Task][]TemplateCall {
	calls := map[*api.Task][]TemplateCall{}
	budget := templateBudget{bytes: maxTemplateBytes, searches: maxVariableSearches}
	for _, group := range job.TaskGroups {
		for _, task := range group.Tasks {
			for _, t := range task.Templates {
				calls[task] = append(calls[task], callsIn(t, &budget)...)
			}
		}
	}
	return calls
}

func callsIn(t *api.Template, budget *templateBudget) []TemplateCall {
	text := value(t.EmbeddedTmpl)
	left := cmp.Or(value(t.LeftDelim), "{{")
	actions := strings.Count(text, left)
	if actions == 0 || !budget.spend(text, actions) {
		return nil
	}
	trees, err := parse.Parse("", text, left, value(t.RightDelim), templateFunctions())
	if err != nil {
		return nil
	}
	finder := callFinder{destination: value(t.DestPath), seen: map[TemplateCall]bool{}}
	for _, name := range slices.Sorted(maps.Keys(trees)) {
		finder.walk(trees[name].Root)
	}
	return finder.calls
}

type callFinder struct {
	destination string
	calls       []TemplateCall
	seen        map[TemplateCall]bool
}

func (f *callFinder) walk(node parse.Node) {
	switch n := node.(type) {
	case *parse.ListNode:
		for _, child := range value(n).Nodes {
			f.walk(child)
		}
	case *parse.ActionNode:
		f.walk(n.Pipe)
	case *parse.TemplateNode:
		f.walk(n.Pipe)
	case *parse.ChainNode:
		f.walk(n.Node)
	case *parse.IfNode:
		f.branch(n.BranchNode)
	case *parse.RangeNode:
		f.branch(n.BranchNode)
	case *parse.WithNode:
		f.branch(n.BranchNode)
	case *parse.PipeNode:
		f.pipeline(value(n).Cmds)
	}
}

func (f *callFinder) branch(n parse.BranchNode) {
	f.walk(n.Pipe)
	f.walk(n.List)
	f.walk(n.ElseList)
}

func (f *callFinder) pipeline(commands []*parse.CommandNode) {
	var piped []parse.Node // the last command's result, if that is a single operand
	for _, command := range commands {
		if function, ok := command.Args[0].(*parse.IdentifierNode); ok {
			f.add(function.Ident, slices.Concat(command.Args[1:], piped))
		}
		for _, argument := range command.Args {
			f.walk(argument)
		}
		piped = nil
		if len(command.Args) == 1 {
			piped = command.Args
		}
	}
}

func (f *callFinder) add(function string, arguments []parse.Node) {
	call := TemplateCall{Destination: f.destination, Function: function, HasMore: len(arguments) > 1}
	if len(arguments) > 0 {
		if literal, ok := arguments[0].(*parse.StringNode); ok {
			call.Argument = literal.Text
		}
	}
	if !f.seen[call] {
		f.seen[call] = true
		f.calls = append(f.calls, call)
	}
}
