package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// A managed is the resource.Resource of a kind.
type managed[M any] struct {
	kind[M]
	cluster *cluster
}

func (r *managed[M]) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + r.name
}

func (r *managed[M]) Schema(_ context.Context, _ resource.SchemaRequest, resp *resource.SchemaResponse) {
	resp.Schema = schema.Schema{Attributes: r.attributes, Blocks: r.blocks}
}

func (r *managed[M]) Configure(_ context.Context, req resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	r.cluster, _ = req.ProviderData.(*cluster) // nil while Terraform only validates
}

func (r *managed[M]) site(ctx context.Context, diags *diag.Diagnostics, m *M) site {
	return r.cluster.site(ctx, diags, r.scheduler, r.datacenterOf(m))
}

func (r *managed[M]) datacenterOf(m *M) string {
	if r.datacenter == nil || m == nil {
		return ""
	}
	return *r.datacenter(m)
}

func (r *managed[M]) isGlobal(m *M) bool { return r.global != nil && r.global(m) }

func (r *managed[M]) protectionOf(m *M) string {
	if r.protection == nil {
		return ""
	}
	return r.protection(m)
}

func (r *managed[M]) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	report(&resp.Diagnostics, "Cannot read the resource, so its state is unchanged", func() error {
		m, err := decode[M](ctx, req.State)
		if err != nil {
			return err
		}
		s := r.site(ctx, &resp.Diagnostics, m)
		if r.cluster.pending {
			s.warn("the resource is not refreshed, as the provider's settings are not known until apply")
			return nil
		}
		err = r.refresh(m, s)
		switch {
		case errors.Is(err, errGone):
			resp.State.RemoveResource(ctx)
			return asError(resp.Private.SetKey(ctx, removalKey, nil))
		case err == nil:
			resp.State.Raw, err = encode(ctx, m, req.State)
		}
		return err
	})
}

// refresh reads the resource, and returns errGone only if it certainly does not exist.
func (r *managed[M]) refresh(m *M, s site) error {
	err := r.readInFull(m, s)
	if !errors.Is(err, errGone) || !r.isGlobal(m) {
		return err
	}
	// The resource may not have been replicated to this datacenter yet.
	primary, failed := s.primary()
	if failed != nil {
		return failed
	}
	if primary.datacenter == s.datacenter {
		return err
	}
	return r.readInFull(m, primary)
}

// readInFull reads the resource, having checked that ACLs hide none of it from the token. A reply cannot show that: to the
// anonymous token, a reply that ACLs have emptied looks like any other.
func (r *managed[M]) readInFull(m *M, s site) error {
	demands := r.toRead(m)
	if err := s.require(demands...); err != nil {
		return err
	}
	err := r.read(m, s)
	if errors.Is(err, errGone) {
		refused := s.require(demands...) // The rules may have changed meanwhile.
		return cmp.Or(refused, err)
	}
	return err
}

func (r *managed[M]) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	report(&resp.Diagnostics, "Cannot create the resource", func() error {
		return r.apply(ctx, &resp.Diagnostics, req.Config, req.Plan, &resp.State)
	})
}

func (r *managed[M]) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	report(&resp.Diagnostics, "Cannot update the resource", func() error {
		return r.apply(ctx, &resp.Diagnostics, req.Config, req.Plan, &resp.State)
	})
}

// apply brings the cluster, and then state, to plan.
func (r *managed[M]) apply(ctx context.Context, diags *diag.Diagnostics, config tfsdk.Config, plan tfsdk.Plan, state *tfsdk.State) error {
	written, badConfig := decode[M](ctx, tfsdk.State(config))
	m, badPlan := decode[M](ctx, tfsdk.State(plan))
	old, badState := decode[M](ctx, *state)
	if err := cmp.Or(badConfig, badPlan, badState); err != nil {
		return err
	}
	if r.configured != nil {
		r.configured(m, written)
	}
	var failed error
	if needsWriting(state.Raw, plan.Raw) {
		failed = r.write(m, r.site(ctx, diags, m), old)
	}
	if _, changed := errors.AsType[afterWrite](failed); failed != nil && !changed {
		return failed
	}
	next, err := encode(ctx, m, tfsdk.State(plan))
	if err == nil {
		state.Raw = next
	}
	return errors.Join(failed, err)
}

// needsWriting reports whether the cluster would notice a change that replaces nothing.
// The datacenter of a global resource only says where to ask.
func needsWriting(state, plan tftypes.Value) bool {
	return state.IsNull() || slices.ContainsFunc(changed(state, plan), func(name string) bool { return name != "datacenter" })
}

func (r *managed[M]) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	report(&resp.Diagnostics, "Cannot destroy the resource", func() error {
		m, err := decode[M](ctx, req.State)
		if err != nil {
			return err
		}
		if r.cluster.pending {
			return errPending
		}
		if why := r.protectionOf(m); why != "" {
			return errors.New(why)
		}
		s := r.site(ctx, &resp.Diagnostics, m)
		err = r.remove(m, s)
		if !hasStatus(err, http.StatusNotFound) && !hasStatus(err, http.StatusBadRequest) { // Nomad's API answers 400 for a token that is gone.
			return err
		}
		if readErr := r.refresh(m, s); errors.Is(readErr, errGone) {
			return nil
		}
		return err
	})
}

// ImportState takes an ID that may end in ?dc=NAME.
func (r *managed[M]) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	report(&resp.Diagnostics, "Cannot import the resource", func() (err error) {
		if r.cluster.pending {
			return errPending
		}
		m := new(M)
		id := req.ID
		if r.datacenter != nil {
			var named string
			id, named = cutLast(id, "?dc=")
			*r.datacenter(m), err = r.cluster.locate(ctx, &resp.Diagnostics, named)
			if err != nil {
				return err
			}
		}
		if id == "" {
			return errors.New("the ID is empty")
		}
		if err := r.identify(m, id); err != nil {
			return fmt.Errorf("invalid ID %q: %w", req.ID, err)
		}
		resp.State.Raw, err = encode(ctx, m, resp.State)
		return err
	})
}

func cutLast(text, separator string) (before, after string) {
	if at := strings.LastIndex(text, separator); at >= 0 {
		return text[:at], text[at+len(separator):]
	}
	return text, ""
}
