package template

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template/parse"
)

// Go cannot interrupt a template, and the library keeps all its output in memory.
// So each pass through a range or a defined template begins with a call that can fail.
const (
	meterName = "musterPass"
	maxWork   = 256 << 20 // bytes of a template's text that one execution passes through
	minCost   = 32        // of a pass
)

var errTooLong = fmt.Errorf("the template's loops pass through more than %d MiB of its text", maxWork>>20)

// metered returns a template's text with those calls in it, on the same lines.
// A text that does not parse is left for the library to report.
func metered(text, left, right string) string {
	top, trees := parse.New(""), map[string]*parse.Tree{}
	top.Mode = parse.SkipFuncCheck
	if _, err := top.Parse(text, left, right, trees); err != nil {
		return text
	}
	costs := map[int]int{} // by where a body begins
	var walk func(body *parse.ListNode, repeats bool) int
	walk = func(body *parse.ListNode, repeats bool) (cost int) {
		if body == nil {
			return 0
		}
		for _, node := range body.Nodes {
			switch n := node.(type) {
			case *parse.RangeNode:
				walk(n.List, true)
				cost += walk(n.ElseList, false)
			case *parse.IfNode:
				cost += walk(n.List, false) + walk(n.ElseList, false)
			case *parse.WithNode:
				cost += walk(n.List, false) + walk(n.ElseList, false)
			default:
				cost += len(n.String())
			}
		}
		if repeats {
			costs[int(body.Pos)] = max(cost, minCost)
		}
		return cost
	}
	for _, tree := range trees {
		walk(tree.Root, tree != top && !parse.IsEmptyTree(tree.Root)) // an empty one may be defined again
	}
	var out strings.Builder
	copied := 0
	for _, at := range slices.Sorted(maps.Keys(costs)) {
		fmt.Fprintf(&out, "%s%s- %s %d%s", text[copied:at], cmp.Or(left, "{{"), meterName, costs[at], cmp.Or(right, "}}"))
		copied = at
	}
	return out.String() + text[copied:]
}
