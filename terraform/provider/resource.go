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

// A managed is a kind as Terraform calls it.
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
		switch err = r.refresh(m, s); {
		case errors.Is(err, errGone):
			resp.State.RemoveResource(ctx)
			return asError(resp.Private.SetKey(ctx, removalKey, nil))
		case err == nil:
			resp.State.Raw, err = encode(ctx, m, req.State)
		}
		return err
	})
}

// refresh is read for which errGone is certain.
func (r *managed[M]) refresh(m *M, s site) error {
	err := r.readInFull(m, s)
	if !errors.Is(err, errGone) || !r.isGlobal(m) {
		return err
	}
	// A copy may be yet to arrive.
	primary, failed := s.primary()
	if failed != nil {
		return failed
	} else if primary.datacenter == s.datacenter {
		return err
	}
	return r.readInFull(m, primary)
}

// readInFull is read by a token from which nothing is hidden. A reply cannot show that:
// to the anonymous token, one that ACLs have emptied looks like any other.
func (r *managed[M]) readInFull(m *M, s site) error {
	demands := r.toRead(m)
	if err := s.require(demands...); err != nil {
		return err
	}
	err := r.read(m, s)
	if errors.Is(err, errGone) {
		return cmp.Or(s.require(demands...), err) // the rules may have changed meanwhile
	}
	return err
}

func (r *managed[M]) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	report(&resp.Diagnostics, "Cannot create the resource", func() error { return r.apply(ctx, &resp.Diagnostics, req.Plan, &resp.State) })
}

func (r *managed[M]) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	report(&resp.Diagnostics, "Cannot update the resource", func() error { return r.apply(ctx, &resp.Diagnostics, req.Plan, &resp.State) })
}

// apply brings the cluster, and then state, to plan.
func (r *managed[M]) apply(ctx context.Context, diags *diag.Diagnostics, plan tfsdk.Plan, state *tfsdk.State) error {
	m, badPlan := decode[M](ctx, tfsdk.State(plan))
	old, badState := decode[M](ctx, *state)
	err := cmp.Or(badPlan, badState)
	if err == nil && needsWriting(state.Raw, plan.Raw) {
		err = r.write(m, r.site(ctx, diags, m), old)
	}
	if err == nil {
		state.Raw, err = encode(ctx, m, tfsdk.State(plan))
	}
	return err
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
		} else if r.cluster.pending {
			return errPending
		}
		s := r.site(ctx, &resp.Diagnostics, m)
		if err = r.remove(m, s); hasStatus(err, http.StatusNotFound) && errors.Is(r.refresh(m, s), errGone) {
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
		m, id := new(M), req.ID
		if r.datacenter != nil {
			var named string
			id, named = cutLast(id, "?dc=")
			if *r.datacenter(m), err = r.cluster.locate(ctx, &resp.Diagnostics, named); err != nil {
				return err
			}
		}
		if id == "" {
			return errors.New("the ID is empty")
		} else if err := r.identify(m, id); err != nil {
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
