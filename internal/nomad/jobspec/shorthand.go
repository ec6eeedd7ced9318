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

// isStray reports whether a block belongs further down, and stands here for short.
func isStray(target reflect.Value, kind string) bool {
	job, group := target.Type() == reflect.TypeFor[api.Job](), target.Type() == reflect.TypeFor[api.TaskGroup]()
	return job && kind == "task" || (job || group) && (kind == "vault" || kind == "secret")
}

// vertical reads the label of a task's scaling block, such as "cpu".
func vertical(b block, target reflect.Value) bool {
	policy, ok := target.Addr().Interface().(*api.ScalingPolicy)
	if ok = ok && len(b.labels) == 1; ok {
		policy.Type = "vertical_" + b.labels[0]
	}
	return ok
}

// finish completes a decoded block as Nomad's CLI does.
func (r *reader) finish(b block, target any, shorthand *hclsyntax.Attribute, strays []block) {
	switch t := target.(type) {
	case *api.Job:
		for _, stray := range strays {
			if stray.kind == "task" { // it gets a group of its own
				group := &api.TaskGroup{}
				r.nest(stray, reflect.ValueOf(&group.Tasks).Elem())
				group.Name = new(group.Tasks[0].Name)
				t.TaskGroups = append(t.TaskGroups, group)
			}
		}
		for _, group := range t.TaskGroups {
			r.handDown(strays, group)
		}
	case *api.TaskGroup:
		r.handDown(strays, t)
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
		t.ChangeMode, t.Perms = cmp.Or(t.ChangeMode, new("restart")), cmp.Or(t.Perms, new("0644"))
		t.Splay, t.ErrMissingKey = cmp.Or(t.Splay, new(5*time.Second)), cmp.Or(t.ErrMissingKey, new(false))
	}
}

// handDown gives a group's tasks the vault and secret blocks written above them.
func (r *reader) handDown(strays []block, group *api.TaskGroup) {
	for _, stray := range strays {
		for _, task := range group.Tasks {
			switch {
			case !r.spend(stray.at, blockWork):
				return
			case stray.kind == "vault" && task.Vault == nil:
				r.nest(stray, reflect.ValueOf(&task.Vault).Elem())
			case stray.kind == "secret":
				r.nest(stray, reflect.ValueOf(&task.Secrets).Elem())
			}
		}
	}
}

func (r *reader) comparison(b block, shorthand *hclsyntax.Attribute, attribute, operator, operand *string) {
	if shorthand == nil {
		*operator = cmp.Or(*operator, "=")
		return
	}
	name, filled := "value", operand
	if shorthand.Name == api.ConstraintDistinctProperty {
		name, filled = "attribute", attribute
	}
	if *filled != "" || *operator != "" && *operator != shorthand.Name {
		r.fail(shorthand.NameRange, "%s stands for both operator and %s, so neither may be set beside it", shorthand.Name, name)
	}
	*operator = shorthand.Name
	r.assign(shorthand, b.scope, filled)
}
