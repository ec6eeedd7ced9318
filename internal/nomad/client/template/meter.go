package template

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"text/template/parse"
)

// Go cannot interrupt a template, and the library keeps its functions and all its output to itself.
// So the calls of a budget are added to the text: one at the start of each pass through a range or
// a defined template, one on each argument of a function, and one on each result.
const (
	passName     = "musterPass"
	argumentName = "musterArgument"
	callName     = "musterCall"
	builtName    = "musterBuilt"
	takenName    = "musterTaken"
	rangedName   = "musterRanged"
	printedName  = "musterPrinted"
	minCost      = 32 // of a pass
)

var (
	// selects matches the functions that neither copy nor print what their arguments hold. Templates
	// call them in loops on large values, which would take too long to measure each time.
	selects = regexp.MustCompile(`^(and|or|not|len|index|slice|scratch|in|contains\w*|by(Key|Meta|Port|Tag)|` +
		`sprig_(get|set|unset|has|hasKey|dig|first|last|append|prepend|push|default|empty|coalesce|ternary))$`)
	// added matches the added calls, where an error quotes them.
	added = regexp.MustCompile(` \| muster(Built|Taken|Ranged|Printed)|muster(Argument|Call "\w+" \d+ \w+) (\| )?`)
)

// metered returns a template's text with those calls in it, on the same lines.
// A text that does not parse is left for the library to report.
func metered(text, left, right string) string {
	top := parse.New("")
	trees := map[string]*parse.Tree{}
	top.Mode = parse.SkipFuncCheck
	if _, err := top.Parse(text, left, right, trees); err != nil {
		return text
	}
	left = cmp.Or(left, "{{")
	right = cmp.Or(right, "}}")
	// This matches the rest of an action, and captures what comes before its closing delimiter.
	action := regexp.MustCompile(`(?s)^((?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\x60[^\x60]*\x60|[^"'\x60])*?)(?:\s-)?` + regexp.QuoteMeta(right))
	var edits []edit
	replace := func(pipe *parse.PipeNode, last string) {
		if pipe == nil {
			return
		}
		from := int(pipe.Cmds[0].Pos)
		with := guarded(pipe)
		if last != "" {
			with += " | " + last
		}
		old := action.FindStringSubmatch(text[from:])[1]
		with += " " + strings.Repeat("\n", max(strings.Count(old, "\n")-strings.Count(with, "\n"), 0))
		edits = append(edits, edit{from, from + len(old), with})
	}
	var walk func(body *parse.ListNode, repeats bool) int
	walk = func(body *parse.ListNode, repeats bool) (cost int) {
		if body == nil {
			return 0
		}
		for _, node := range body.Nodes {
			switch n := node.(type) {
			case *parse.RangeNode:
				replace(n.Pipe, rangedName)
				walk(n.List, true)
				cost += walk(n.ElseList, false)
			case *parse.IfNode:
				replace(n.Pipe, "")
				cost += walk(n.List, false) + walk(n.ElseList, false)
			case *parse.WithNode:
				replace(n.Pipe, "")
				cost += walk(n.List, false) + walk(n.ElseList, false)
			case *parse.ActionNode:
				if len(n.Pipe.Decl) == 0 {
					replace(n.Pipe, printedName)
				} else {
					replace(n.Pipe, "")
				}
				cost += len(n.String())
			case *parse.TemplateNode:
				replace(n.Pipe, "")
				cost += len(n.String())
			default:
				cost += len(n.String())
			}
		}
		if repeats {
			edits = append(edits, edit{int(body.Pos), int(body.Pos), fmt.Sprintf("%s- %s %d%s", left, passName, max(cost, minCost), right)})
		}
		return cost
	}
	for _, tree := range trees {
		walk(tree.Root, tree != top && !parse.IsEmptyTree(tree.Root)) // an empty one may be defined again
	}
	var out strings.Builder
	copied := 0
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Compare(a.from, b.from) })
	for _, e := range edits {
		out.WriteString(text[copied:e.from] + e.with)
		copied = e.to
	}
	return out.String() + text[copied:]
}

// An edit replaces a part of a template's text.
type edit struct {
	from, to int
	with     string
}

// guarded returns a pipeline's commands, with the calls that measure their arguments and results.
func guarded(pipe *parse.PipeNode) string {
	var stages []string
	for i, command := range pipe.Cmds {
		stages = append(stages, guardedCommand(command.Args, i > 0))
	}
	return strings.Join(stages, " | ")
}

func guardedCommand(args []parse.Node, piped bool) string {
	var words []string
	function, named := args[0].(*parse.IdentifierNode)
	if named {
		words = append(words, strings.Replace(function.Ident, "muster", "Muster", 1)) // a template cannot call the budget itself
	} else {
		words = append(words, operand(args[0]))
	}
	var measured []int
	for i, arg := range args[1:] {
		words = append(words, operand(arg))
		// A number that has passed through a function is no longer converted to the type of the parameter.
		if named && arg.Type() != parse.NodeNil && (arg.Type() != parse.NodeNumber || multipliers[function.Ident] != nil) {
			measured = append(measured, i+1)
		}
	}
	if !named || selects.MatchString(function.Ident) {
		if len(args) == 1 && !piped && !named {
			return words[0]
		}
		return strings.Join(words, " ") + " | " + takenName
	}
	// A piped argument is evaluated first. The check of the call goes on the argument that is evaluated last.
	count := len(measured)
	first := argumentName
	if piped {
		count++
	}
	last := fmt.Sprintf("%s %q %d %t", callName, function.Ident, count, piped)
	for n, i := range measured {
		if n == len(measured)-1 {
			words[i] = "(" + last + " " + words[i] + ")"
		} else {
			words[i] = "(" + argumentName + " " + words[i] + ")"
		}
	}
	if len(measured) == 0 {
		first = last
	}
	if piped {
		words = slices.Insert(words, 0, first, "|")
	}
	return strings.Join(words, " ") + " | " + builtName
}

func operand(node parse.Node) string {
	switch n := node.(type) {
	case *parse.PipeNode:
		var variables []string
		for _, v := range n.Decl {
			variables = append(variables, v.String())
		}
		switch {
		case n.IsAssign:
			return "(" + strings.Join(variables, ", ") + " = " + guarded(n) + ")"
		case variables != nil:
			return "(" + strings.Join(variables, ", ") + " := " + guarded(n) + ")"
		}
		return "(" + guarded(n) + ")"
	case *parse.IdentifierNode:
		return "(" + guardedCommand([]parse.Node{n}, false) + ")"
	case *parse.ChainNode:
		return operand(n.Node) + "." + strings.Join(n.Field, ".")
	}
	return node.String()
}
