package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
)

func (r *managed[M]) ValidateConfig(ctx context.Context, req resource.ValidateConfigRequest, resp *resource.ValidateConfigResponse) {
	report(&resp.Diagnostics, "Invalid muster_"+r.name, func() error {
		m, err := decode[M](ctx, tfsdk.State(req.Config))
		if err != nil || r.validate == nil || r.waiting(req.Config) {
			return err
		}
		warnings, err := r.validate(m)
		for _, warning := range warnings {
			site{diags: &resp.Diagnostics}.warn(warning)
		}
		return err
	})
}

func (r *managed[M]) waiting(config tfsdk.Config) bool {
	return slices.ContainsFunc(r.waitsFor, func(name string) bool { return !fields(config.Raw)[name].IsFullyKnown() })
}

// A requirement is the permissions that one step of an apply needs, and the datacenter in which it needs them.
type requirement struct {
	Datacenter string
	Global     bool // the primary datacenter decides
	Demands    []demand
	Protection string // why no token may take the step
}

// removalKey holds, in a plan's private data, the requirement of destroying the resource. Terraform plans a
// replacement by asking again as if for a new resource, and passes on nothing else of the old one.
const removalKey = "removal"

// ModifyPlan runs for every plan, and again just before a resource is created or updated, when all its values are known.
func (r *managed[M]) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	err := r.plan(ctx, req, resp)
	summary := "Cannot plan the change"
	if _, refused := errors.AsType[refusal](err); refused {
		summary = "The token may not apply this change"
	}
	report(&resp.Diagnostics, summary, func() error { return err })
}

func (r *managed[M]) plan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) error {
	m, badPlan := decode[M](ctx, tfsdk.State(req.Plan))
	old, badState := decode[M](ctx, req.State)
	if err := cmp.Or(badPlan, badState); err != nil {
		return err
	}
	removal, err := r.removal(ctx, old, resp)
	if err != nil {
		return err
	}
	if m == nil {
		return r.check(ctx, resp, removal)
	}
	if err := r.completePlan(ctx, m, old, req, resp); err != nil {
		return err
	}
	if len(resp.RequiresReplace) > 0 || !needsWriting(req.State.Raw, resp.Plan.Raw) {
		return nil
	}
	datacenter := r.datacenterOf(m)
	requirements := []requirement{
		{Datacenter: datacenter, Global: r.isGlobal(m), Demands: r.toWrite(m, old)},
		{Datacenter: datacenter, Demands: r.toRead(m)},
	}
	if old == nil {
		requirements = append(requirements, removal)
	}
	if err := r.check(ctx, resp, requirements...); err != nil || r.checkChange == nil || r.cluster.pending || isUnknown(datacenter) {
		return err
	}
	return r.checkChange(m, r.site(ctx, &resp.Diagnostics, m), old)
}

// removal returns the requirement of destroying old or, with none, of whatever this plan replaces.
func (r *managed[M]) removal(ctx context.Context, old *M, resp *resource.ModifyPlanResponse) (c requirement, err error) {
	if old == nil {
		saved, diags := resp.Private.GetKey(ctx, removalKey)
		if len(saved) > 0 {
			err = json.Unmarshal(saved, &c)
		}
		return c, cmp.Or(asError(diags), err)
	}
	c = requirement{r.datacenterOf(old), r.isGlobal(old), r.toRemove(old), r.protectionOf(old)}
	saved, err := json.Marshal(c)
	if err != nil {
		return c, err
	}
	return c, asError(resp.Private.SetKey(ctx, removalKey, saved))
}

// completePlan completes m, makes it the plan, and lists the attributes whose change replaces old.
func (r *managed[M]) completePlan(ctx context.Context, m, old *M, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) (err error) {
	if r.datacenter != nil {
		// A resource that exists stays in its datacenter, even if this run goes through an agent in another.
		provided := r.cluster.datacenter
		if isUnknown(provided) && old != nil {
			provided = ""
		}
		named := cmp.Or(meaning(fields(req.Config.Raw)["datacenter"]), provided, r.datacenterOf(old))
		*r.datacenter(m), err = r.cluster.locate(ctx, &resp.Diagnostics, named)
		if err != nil {
			return err
		}
	}
	if r.keepSpelling != nil && old != nil {
		r.keepSpelling(m, old)
	}
	if r.complete != nil && !r.waiting(req.Config) {
		config, err := decode[M](ctx, tfsdk.State(req.Config))
		if err != nil {
			return err
		}
		r.complete(m, config, old)
	}
	resp.Plan.Raw, err = encode(ctx, m, tfsdk.State(req.Plan))
	if err != nil || old == nil {
		return err
	}
	for _, name := range changed(req.State.Raw, resp.Plan.Raw) {
		if slices.Contains(r.replacedBy, name) || name == "datacenter" && !r.isGlobal(old) {
			resp.RequiresReplace.Append(path.Root(name))
		}
	}
	return nil
}

// check returns one refusal for all that the token lacks.
func (r *managed[M]) check(ctx context.Context, resp *resource.ModifyPlanResponse, requirements ...requirement) (err error) {
	var refused refusal
	for _, c := range requirements {
		if c.Protection != "" {
			return errors.New(c.Protection)
		}
		if r.cluster.pending || isUnknown(c.Datacenter) || len(c.Demands) == 0 {
			continue
		}
		s := r.cluster.site(ctx, &resp.Diagnostics, r.scheduler, c.Datacenter)
		if c.Global {
			if s, err = s.primary(); err != nil {
				return err
			}
		}
		err := s.require(c.Demands...)
		lacking, isRefusal := errors.AsType[refusal](err)
		if err != nil && !isRefusal {
			return err
		}
		refused = append(refused, slices.DeleteFunc(lacking, func(text string) bool { return slices.Contains(refused, text) })...)
	}
	if refused == nil {
		return nil
	}
	return refused
}
