package jobspec

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	ctyjson "github.com/zclconf/go-cty/cty/json"
)

const maxNames = 2000 // variables, and locals, in a file

type variable struct {
	name     string
	at       hcl.Range
	kind     cty.Type
	defaults *typeexpr.Defaults // of optional attributes
	value    *cty.Value
	rules    hclsyntax.Blocks
}

// variables puts the job's variables in scope as var.
func (r *reader) variables(in Input, full, short []*hclsyntax.Block, scope *hcl.EvalContext) {
	scope.Variables["var"] = cty.EmptyObjectVal
	scope.Variables["local"] = cty.EmptyObjectVal
	var all []*variable
	for _, block := range full {
		all = append(all, r.variable(block, scope))
	}
	for _, block := range short {
		for _, attr := range r.onlyAttributes(block.Body) {
			v := &variable{name: attr.Name, at: attr.NameRange, kind: cty.DynamicPseudoType}
			r.setDefault(v, attr.Expr, scope)
			all = append(all, v)
		}
	}
	declared := map[string]*variable{}
	for i, v := range all {
		if first := declared[v.name]; first != nil {
			r.fail(v.at, "variable %q is also declared at line %d", v.name, first.at.Start.Line)
		} else if i == maxNames {
			r.fail(v.at, "a file may have at most %d variables", maxNames)
			return
		}
		declared[v.name] = v
	}
	r.setFromInput(in, declared, scope)
	if r.faults != nil {
		return
	}

	values := map[string]cty.Value{}
	for _, v := range all {
		if v.value == nil {
			r.fail(v.at, "variable %q has no default: set it with -var, -var-file or NOMAD_VAR_%s", v.name, v.name)
			return
		}
		values[v.name] = *v.value
	}
	scope.Variables["var"] = cty.ObjectVal(values)
	for _, v := range all {
		for _, rule := range v.rules {
			r.validate(v, rule, scope)
		}
	}
}

func (r *reader) variable(block *hclsyntax.Block, scope *hcl.EvalContext) *variable {
	v := &variable{name: block.Labels[0], at: block.TypeRange, kind: cty.DynamicPseudoType, rules: block.Body.Blocks}
	if !hclsyntax.ValidIdentifier(v.name) {
		r.fail(v.at, "%q is not a valid name for a variable", v.name)
	}
	r.checkAttributes("variable", block.Body, "type", "default", "description")
	if attr := block.Body.Attributes["type"]; attr != nil {
		// The defaults of optional attributes are expressions too.
		kind, defaults, diags := typeexpr.TypeConstraintWithDefaults(r.meter(attr.Expr))
		if r.record(diags) {
			v.kind = kind
			v.defaults = defaults
		}
	}
	if attr := block.Body.Attributes["default"]; attr != nil {
		r.setDefault(v, attr.Expr, scope)
	}
	return v
}

// setDefault also gives a variable with no type the type of its default, if that is a scalar.
func (r *reader) setDefault(v *variable, expr hclsyntax.Expression, scope *hcl.EvalContext) {
	if val, ok := r.eval(expr, scope); ok {
		if v.kind == cty.DynamicPseudoType && val.Type().IsPrimitiveType() {
			v.kind = val.Type()
		}
		r.set(v, val, expr.Range())
	}
}

func (r *reader) set(v *variable, val cty.Value, at hcl.Range) {
	if v.defaults != nil {
		val = v.defaults.Apply(val)
	}
	val, err := convert.Convert(val, v.kind)
	if err != nil {
		r.fail(at, "the value for variable %q does not fit its type: %v", v.name, err)
	} else if r.chargeValue(at, val, 0) {
		v.value = &val
	}
}

// setFromInput sets variables from the environment, then files, then flags.
func (r *reader) setFromInput(in Input, declared map[string]*variable, scope *hcl.EvalContext) {
	find := func(name string, at hcl.Range) *variable {
		if declared[name] == nil && !in.Lenient && len(r.faults) < maxFaults {
			r.fail(at, "the job declares no variable %q%s", name, suggest(name, slices.Sorted(maps.Keys(declared))))
		}
		return declared[name]
	}
	for _, entry := range in.Env {
		key, val, _ := strings.Cut(entry, "=")
		if name, ok := strings.CutPrefix(key, "NOMAD_VAR_"); ok && declared[name] != nil {
			r.setText(declared[name], val, key, scope)
		}
	}
	for _, file := range in.VarFiles {
		r.varFile(file, scope, func(name string, val cty.Value, at hcl.Range) {
			if v := find(name, at); v != nil {
				r.set(v, val, at)
			}
		})
	}
	for _, flag := range in.Vars {
		if name, val, ok := strings.Cut(flag, "="); !ok {
			r.fail(atLine("-var", 0), "the form is name=value")
		} else if v := find(name, atLine("-var", 0)); v != nil {
			r.setText(v, val, "-var "+name, scope)
		}
	}
}

// setText takes text as it is for a scalar, and as an expression for a list or map.
func (r *reader) setText(v *variable, val, origin string, scope *hcl.EvalContext) {
	listed := v.value != nil && !v.value.IsNull() && !v.value.Type().IsPrimitiveType()
	if v.kind.IsPrimitiveType() || v.kind == cty.DynamicPseudoType && !listed {
		r.set(v, cty.StringVal(val), atLine(origin, 0))
		return
	}
	src := []byte(val)
	r.sources[origin] = src
	if !r.record(checkSize(origin, src, hclsyntax.LexExpression, false)) {
		return
	}
	if expr, diags := hclsyntax.ParseExpression(src, origin, hcl.InitialPos); r.record(diags) {
		if parsed, ok := r.eval(expr, scope); ok {
			r.set(v, parsed, atLine(origin, 0))
		}
	}
}

func (r *reader) varFile(file File, scope *hcl.EvalContext, each func(string, cty.Value, hcl.Range)) {
	src := normalizeText(file.Source)
	if isJSON(src) {
		var values ctyjson.SimpleJSONValue
		if tree := r.jsonTree(file.Name, src); tree == nil {
			return
		} else if err := values.UnmarshalJSON(src); err != nil {
			r.fail(atLine(file.Name, 0), "%v", err)
		} else if r.chargeValue(atLine(file.Name, 0), values.Value, 0) {
			for _, m := range tree.Fields {
				each(m.Name, values.GetAttr(m.Name), atLine(file.Name, m.Line))
			}
		}
		return
	}
	name := file.Name
	if r.sources[name] != nil {
		name += " (variables)"
	}
	r.sources[name] = src
	if body, diags := parseHCL(name, src); r.record(diags) {
		for _, attr := range r.onlyAttributes(body) {
			if val, ok := r.eval(attr.Expr, scope); ok {
				each(attr.Name, val, attr.NameRange)
			}
		}
	}
}

func (r *reader) validate(v *variable, rule *hclsyntax.Block, scope *hcl.EvalContext) {
	r.checkAttributes(rule.Type, rule.Body, "condition", "error_message")
	condition, message := rule.Body.Attributes["condition"], rule.Body.Attributes["error_message"]
	if rule.Type != "validation" || condition == nil || message == nil || len(rule.Labels)+len(rule.Body.Blocks) > 0 {
		r.fail(rule.TypeRange, "a variable's only block is validation, with condition and error_message")
		return
	}
	holds := true
	why := ""
	r.assign(condition, scope, &holds)
	if !holds {
		r.assign(message, scope, &why)
		r.fail(condition.NameRange, "variable %q is not valid: %s", v.name, why)
	}
}

// locals puts the job's locals in scope as local. Each local is evaluated after the locals that it refers to.
func (r *reader) locals(blocks []*hclsyntax.Block, scope *hcl.EvalContext) {
	declared := map[string]*hclsyntax.Attribute{}
	order := []string{}
	for _, block := range blocks {
		for _, attr := range r.onlyAttributes(block.Body) {
			if first := declared[attr.Name]; first != nil {
				r.fail(attr.NameRange, "local %q is also declared at line %d", attr.Name, first.NameRange.Start.Line)
			} else if len(order) == maxNames {
				r.fail(attr.NameRange, "a file may have at most %d locals", maxNames)
				return
			}
			declared[attr.Name] = attr
			order = append(order, attr.Name)
		}
	}
	values := map[string]cty.Value{}
	begun := nameSet{}
	var evaluate func(name string) bool
	evaluate = func(name string) bool {
		attr := declared[name]
		if _, done := values[name]; done {
			return true
		} else if begun[name] {
			r.fail(attr.NameRange, "local %q depends on itself", name)
			return false
		}
		begun[name] = true
		needed := map[string]cty.Value{}
		for _, reference := range attr.Expr.Variables() {
			if other := localName(reference); declared[other] != nil {
				if !evaluate(other) {
					return false
				}
				needed[other] = values[other]
			}
		}
		scope.Variables["local"] = cty.ObjectVal(needed)
		val, ok := r.eval(attr.Expr, scope)
		values[name] = val
		return ok
	}
	for _, name := range order {
		if !evaluate(name) {
			return
		}
	}
	scope.Variables["local"] = cty.ObjectVal(values)
}

func localName(reference hcl.Traversal) string {
	if reference.RootName() == "local" && len(reference) > 1 {
		switch next := reference[1].(type) {
		case hcl.TraverseAttr:
			return next.Name
		case hcl.TraverseIndex:
			if next.Key.Type() == cty.String {
				return next.Key.AsString()
			}
		}
	}
	return ""
}
