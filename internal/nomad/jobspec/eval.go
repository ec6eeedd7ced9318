package jobspec

import (
	"bytes"
	"maps"
	"reflect"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// MaxWork is about the most memory, in bytes, that evaluating a file's expressions takes.
const MaxWork = maxWork

// HCL has no infinite loops, but a few lines of it can ask for more than any
// machine has. So each step is charged to a budget, in units of about a byte produced.
const (
	maxWork   = 64 << 20
	valueWork = 32   // a value, besides its text
	blockWork = 1024 // a block, or an error
	maxItems  = 10_000
	maxDigits = 300 // of a number, on either side of the point
)

// charge takes work from the budget, and reports whether evaluation may go on.
func (r *reader) charge(at hcl.Range, work float64) bool {
	r.budget -= work
	if r.budget < 0 {
		r.halt(at, "the file expands to more than the limit of %d MiB of values", maxWork>>20)
	}
	return r.limitErr == nil
}

// halt ends all evaluation. It does not go through diagnostics, which try() would swallow.
func (r *reader) halt(at hcl.Range, format string, args ...any) {
	if r.limitErr == nil {
		r.limitErr = problem(at, format, args...)
	}
}

// chargeValue charges for a value and all that it holds, and reports whether evaluation may go on.
func (r *reader) chargeValue(at hcl.Range, v cty.Value, depth int) bool {
	if !r.charge(at, valueWork) {
		return false
	}
	switch {
	case v == cty.NilVal || !v.IsKnown() || v.IsNull():
	case depth > maxNesting:
		r.halt(at, "a value is nested more than %d deep", maxNesting)
	case v.Type() == cty.String:
		r.charge(at, float64(len(v.AsString())))
	case v.Type() == cty.Number:
		r.checkDigits(at, v)
	case !v.CanIterateElements():
	case v.LengthInt() > maxItems:
		r.halt(at, "a list or map has more than %d items", maxItems)
	default:
		for key, item := range v.Elements() {
			if key.Type() == cty.String {
				r.chargeValue(at, key, depth)
			}
			if !r.chargeValue(at, item, depth+1) {
				break
			}
		}
	}
	return r.limitErr == nil
}

// checkDigits stops at a number such as 1e999999999, which takes a gigabyte to print.
func (r *reader) checkDigits(at hcl.Range, v cty.Value) {
	if n, err := convert.Convert(v, cty.Number); err == nil && n.IsKnown() && !n.IsNull() {
		if bits := n.AsBigFloat().MantExp(nil); max(bits, -bits) > maxDigits*10/3 {
			r.halt(at, "a number has more than %d digits", maxDigits)
		}
	}
}

func (r *reader) eval(expr hclsyntax.Expression, scope *hcl.EvalContext) (cty.Value, bool) {
	v, diags := r.meter(expr).Value(scope)
	ok := r.record(diags)
	if !ok || r.limitErr != nil {
		return cty.DynamicVal, false
	}
	if !v.IsWhollyKnown() {
		r.fail(expr.Range(), "the value cannot be worked out")
		return cty.DynamicVal, false
	}
	return v, true
}

// A metered expression charges for its value, and keeps run-time references as text.
type metered struct {
	hclsyntax.Expression
	reader  *reader
	operand bool // of arithmetic, which reads text as a number
}

// meter wraps an expression and, in place, every expression within it.
func (r *reader) meter(expr hclsyntax.Expression) *metered {
	if m := r.metered[expr]; m != nil {
		return m
	}
	var nodes []hclsyntax.Node
	_ = hclsyntax.VisitAll(expr, func(node hclsyntax.Node) hcl.Diagnostics {
		nodes = append(nodes, node)
		return nil
	})
	for _, node := range nodes {
		if key, ok := node.(*hclsyntax.ObjectConsKeyExpr); ok {
			if _, bare := key.Wrapped.(*hclsyntax.ScopeTraversalExpr); bare {
				continue // a name, not a reference
			}
		}
		binary, ok := node.(*hclsyntax.BinaryOpExpr)
		r.wrapWithin(reflect.Indirect(reflect.ValueOf(node)), ok && binary.Op.Type == cty.Number)
	}
	r.metered[expr] = &metered{Expression: expr, reader: r}
	return r.metered[expr]
}

func (r *reader) wrapWithin(v reflect.Value, operand bool) {
	switch {
	case !v.CanSet():
	case v.Type() == reflect.TypeFor[hclsyntax.Expression]() && !v.IsNil():
		v.Set(reflect.ValueOf(&metered{v.Interface().(hclsyntax.Expression), r, operand}))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			r.wrapWithin(v.Field(i), operand)
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			r.wrapWithin(v.Index(i), operand)
		}
	}
}

// UnwrapExpression lets HCL see keywords and types through the wrapper.
func (m *metered) UnwrapExpression() hcl.Expression { return m.Expression }

func (m *metered) Value(scope *hcl.EvalContext) (v cty.Value, diags hcl.Diagnostics) {
	r := m.reader
	at := m.Range()
	if !r.charge(at, 0) {
		return cty.DynamicVal, nil
	}
	if reference, ok := m.Expression.(*hclsyntax.ScopeTraversalExpr); ok {
		v, diags = r.resolve(reference, scope)
	} else {
		v, diags = m.Expression.Value(scope)
	}
	if m.operand && !diags.HasErrors() {
		r.checkDigits(at, v)
	}
	r.charge(at, float64(len(diags)*blockWork))
	if !r.chargeValue(at, v, 0) {
		return cty.DynamicVal, nil
	}
	return v, diags
}

// resolve looks a reference up. A reference whose first name is not in scope, such as
// NOMAD_PORT_http or attr.kernel.name, is for the scheduler or the node to fill in.
func (r *reader) resolve(reference *hclsyntax.ScopeTraversalExpr, scope *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	root := reference.Traversal.RootName()
	at := reference.SrcRange
	for s := scope; s != nil; s = s.Parent() {
		holder, found := s.Variables[root]
		if !found {
			continue
		}
		if (root == "var" || root == "local") && holder.Type().IsObjectType() && len(reference.Traversal) > 1 {
			if next, ok := reference.Traversal[1].(hcl.TraverseAttr); ok && !holder.Type().HasAttribute(next.Name) {
				known := slices.Sorted(maps.Keys(holder.Type().AttributeTypes()))
				r.charge(at, float64(len(known)*blockWork))
				return cty.DynamicVal, problem(at, "%s.%s is not declared%s", root, next.Name, suggest(next.Name, known))
			}
		}
		return reference.Value(scope)
	}
	src := r.sources[at.Filename]
	before, after := bytes.TrimRight(src[:at.Start.Byte], " \t"), bytes.TrimLeft(src[at.End.Byte:], " \t")
	if bytes.HasSuffix(before, []byte("${")) && bytes.HasPrefix(after, []byte("}")) {
		return cty.StringVal(string(src[len(before)-2 : len(src)-len(after)+1])), nil // with its spaces
	}
	return cty.StringVal("${" + string(at.SliceBytes(src)) + "}"), nil
}
