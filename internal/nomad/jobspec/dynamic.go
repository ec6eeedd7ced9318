package jobspec

import (
	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// A block is one as written, or one that a dynamic block gave.
type block struct {
	kind   string
	labels []string
	at     hcl.Range
	body   *hclsyntax.Body
	scope  *hcl.EvalContext
}

// blocks returns the blocks within b, with the dynamic ones expanded.
func (r *reader) blocks(b block) (all []block) {
	for _, inner := range b.body.Blocks {
		if !r.spend(inner.TypeRange, blockWork) {
			return nil
		}
		if inner.Type != "dynamic" {
			all = append(all, block{inner.Type, inner.Labels, inner.TypeRange, inner.Body, b.scope})
		} else if r.labels(inner.TypeRange, inner.Type, inner.Labels, 1) {
			all = append(all, r.expand(inner, b.scope)...)
		}
	}
	return all
}

func (r *reader) expand(dynamic *hclsyntax.Block, scope *hcl.EvalContext) (all []block) {
	attrs, content := dynamic.Body.Attributes, dynamic.Body.Blocks
	r.only("dynamic", dynamic.Body, "for_each", "iterator", "labels")
	if attrs["for_each"] == nil || len(content) != 1 || content[0].Type != "content" || len(content[0].Labels) > 0 {
		r.fail(dynamic.TypeRange, "a dynamic block needs for_each and one content block")
		return nil
	}
	iterator := dynamic.Labels[0]
	if attr := attrs["iterator"]; attr != nil {
		if iterator = hcl.ExprAsKeyword(attr.Expr); iterator == "" {
			r.fail(attr.NameRange, "iterator must be a bare name")
			return nil
		}
	}
	each, ok := r.eval(attrs["for_each"].Expr, scope)
	if !ok {
		return nil
	}
	if each.IsNull() || !each.CanIterateElements() {
		r.fail(attrs["for_each"].NameRange, "for_each must be a list, set or map")
		return nil
	}
	for key, item := range each.Elements() {
		if !r.spend(dynamic.TypeRange, blockWork) {
			return nil
		}
		b := block{kind: dynamic.Labels[0], at: dynamic.TypeRange, body: content[0].Body, scope: scope.NewChild()}
		b.scope.Variables = map[string]cty.Value{iterator: cty.ObjectVal(map[string]cty.Value{"key": key, "value": item})}
		if attr := attrs["labels"]; attr != nil {
			r.assign(attr, b.scope, &b.labels)
		}
		all = append(all, b)
	}
	return all
}
