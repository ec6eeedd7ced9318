package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
)

// A lookup defines a data source whose attributes are the fields of M.
type lookup[M any] struct {
	name       string
	attributes lookupAttributes
	blocks     lookupBlocks
	// datacenter returns the field that is to hold it, with whatever the configuration names.
	datacenter func(*M) *string
	read       func(*M, site) error

	cluster *cluster
}

type (
	lookupAttributes = map[string]schema.Attribute
	lookupBlocks     = map[string]schema.Block
)

func (l lookup[M]) source() datasource.DataSource { return &l }

func (l *lookup[M]) Metadata(_ context.Context, req datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_" + l.name
}

func (l *lookup[M]) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	resp.Schema = schema.Schema{Attributes: l.attributes, Blocks: l.blocks}
}

func (l *lookup[M]) Configure(_ context.Context, req datasource.ConfigureRequest, _ *datasource.ConfigureResponse) {
	l.cluster, _ = req.ProviderData.(*cluster) // nil while Terraform only validates
}

func (l *lookup[M]) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	report(&resp.Diagnostics, "Cannot read the data source", func() error {
		m, err := decode[M](ctx, tfsdk.State(req.Config))
		if err != nil {
			return err
		}
		if l.cluster.pending {
			return errPending
		}
		datacenter := l.datacenter(m)
		if *datacenter, err = l.cluster.locate(ctx, &resp.Diagnostics, *datacenter); err != nil {
			return err
		}
		if err := l.read(m, l.cluster.site(ctx, &resp.Diagnostics, false, *datacenter)); err != nil {
			return err
		}
		resp.State.Raw, err = encode(ctx, m, tfsdk.State(req.Config))
		return err
	})
}
