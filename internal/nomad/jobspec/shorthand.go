package jobspec

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/nomad/api"
)

// This file holds what a job file may say beyond what the hcl tags describe.

func (r *reader) job(written *hclsyntax.Block, scope *hcl.EvalContext) *api.Job {
	job := &api.Job{ID: new(written.Labels[0]), Name: new(written.Labels[0])}
	r.decode(block{kind: "job", at: written.TypeRange, body: written.Body, scope: scope}, reflect.ValueOf(job).Elem())
	return job
}

// isShorthand reports whether name is an operator used as a setting, as in version = ">= 3".
func isShorthand(target reflect.Value, name string) bool {
	switch name {
	case api.ConstraintDistinctHosts, api.ConstraintDistinctProperty:
		return target.Type() == reflect.TypeFor[api.Constraint]()
	case api.ConstraintRegex, api.ConstraintVersion, api.ConstraintSemver,
		api.ConstraintSetContains, api.ConstraintSetContainsAll, api.ConstraintSetContainsAny:
		return target.Type() == reflect.TypeFor[api.Constraint]() || target.Type() == reflect.TypeFor[api.Affinity]()
	}
	return false
}

// isShortcut reports whether a block belongs at a lower level, and is allowed in target as a shortcut.
func isShortcut(target reflect.Value, kind string) bool {
	job := target.Type() == reflect.TypeFor[api.Job]()
	group := target.Type() == reflect.TypeFor[api.TaskGroup]()
	return job && kind == "task" || (job || group) && (kind == "vault" || kind == "secret")
}

// finish completes a decoded block as Nomad's CLI does.
func (r *reader) finish(b block, target any, shorthand *hclsyntax.Attribute, shortcuts []block) {
	switch t := target.(type) {
	case *api.Job:
		for _, shortcut := range shortcuts {
			if shortcut.kind == "task" { // it gets a group of its own
				group := &api.TaskGroup{}
				r.decodeInto(shortcut, reflect.ValueOf(&group.Tasks).Elem())
				group.Name = new(group.Tasks[0].Name)
				t.TaskGroups = append(t.TaskGroups, group)
			}
		}
		for _, group := range t.TaskGroups {
			r.inheritBlocks(shortcuts, group)
		}
	case *api.TaskGroup:
		r.inheritBlocks(shortcuts, t)
	case *api.Task:
		hoistIdentity(t)
	case *api.Constraint:
		r.comparison(b, shorthand, &t.LTarget, &t.Operand, &t.RTarget)
	case *api.Affinity:
		r.comparison(b, shorthand, &t.LTarget, &t.Operand, &t.RTarget)
	case *api.NetworkResource:
		t.ReservedPorts = append(t.ReservedPorts, slices.DeleteFunc(slices.Clone(t.DynamicPorts), func(p api.Port) bool { return p.Value == 0 })...)
		t.DynamicPorts = slices.DeleteFunc(t.DynamicPorts, func(p api.Port) bool { return p.Value != 0 })
	case *api.PeriodicConfig:
		t.SpecType = new(api.PeriodicSpecCron)
	case *api.ScalingPolicy:
		t.Type = cmp.Or(t.Type, api.ScalingPolicyTypeHorizontal)
	case *api.Template:
		t.ChangeMode = cmp.Or(t.ChangeMode, new("restart"))
		t.Perms = cmp.Or(t.Perms, new("0644"))
		t.Splay = cmp.Or(t.Splay, new(5*time.Second))
		t.ErrMissingKey = cmp.Or(t.ErrMissingKey, new(false))
	}
}

// inheritBlocks gives a group's tasks the vault and secret blocks written above them.
func (r *reader) inheritBlocks(shortcuts []block, group *api.TaskGroup) {
	for _, shortcut := range shortcuts {
		for _, task := range group.Tasks {
			if !r.charge(shortcut.at, blockWork) {
				return
			}
			switch {
			case shortcut.kind == "vault" && task.Vault == nil:
				r.decodeInto(shortcut, reflect.ValueOf(&task.Vault).Elem())
			case shortcut.kind == "secret":
				r.decodeInto(shortcut, reflect.ValueOf(&task.Secrets).Elem())
			}
		}
	}
}

func (r *reader) comparison(b block, shorthand *hclsyntax.Attribute, attribute, operator, operand *string) {
	if shorthand == nil {
		*operator = cmp.Or(*operator, "=")
		return
	}
	name := "value"
	filled := operand
	if shorthand.Name == api.ConstraintDistinctProperty {
		name = "attribute"
		filled = attribute
	}
	if *filled != "" || *operator != "" && *operator != shorthand.Name {
		r.fail(shorthand.NameRange, "%s stands for both operator and %s, so neither may be set beside it", shorthand.Name, name)
	}
	*operator = shorthand.Name
	r.assign(shorthand, b.scope, filled)
}
