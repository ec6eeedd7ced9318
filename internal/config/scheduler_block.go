package config

import (
	"slices"

	"muster/internal/lib/hcltree"
)

// A schedulerBlock is Nomad's configuration, written inside Consul's.
type schedulerBlock struct {
	source string
	value  *hcltree.Value
}

// takeSchedulerBlocks keeps a document's scheduler blocks for later, and returns the rest.
func (b *builder) takeSchedulerBlocks(source string, tree *hcltree.Value) *hcltree.Value {
	rest := *tree
	rest.Fields = slices.DeleteFunc(slices.Clone(tree.Fields), func(field hcltree.Field) bool {
		if hcltree.Fold(field.Name) != "scheduler" {
			return false
		}
		values := []*hcltree.Value{field.Value}
		if field.Value.Kind == hcltree.List { // as a converter from HCL to JSON writes a block
			values = field.Value.Items
		}
		for _, value := range values {
			if value.Kind == hcltree.Object {
				b.schedulerBlocks = append(b.schedulerBlocks, schedulerBlock{source, value})
			} else if value.Kind != hcltree.Null {
				b.fail(origin{source, field.Line}, "scheduler must be a block of Nomad's settings")
			}
		}
		return true
	})
	return &rest
}
