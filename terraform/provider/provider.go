// Package provider manages a Muster cluster from Terraform.
//
// Each resource is a [kind]: a plain struct, its schema, its requests, and the
// permissions that those need. [managed] runs them all, and keeps the promises
// that they share: the plan checks permissions, the datacenter is found without
// any, and only what is certainly gone leaves the state.
package provider

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
)

type muster struct{}

// New returns the provider.
func New() provider.Provider { return muster{} }

type settings struct {
	Address    string `tfsdk:"address"`
	Token      string `tfsdk:"token"`
	Datacenter string `tfsdk:"datacenter"`
	tlsFiles
	Nomad nomadSettings `tfsdk:"nomad"`
}

type nomadSettings struct {
	Address  string `tfsdk:"address"`
	SecretID string `tfsdk:"secret_id"`
	tlsFiles
}

type tlsFiles struct {
	CAFile   string `tfsdk:"ca_file"`
	CertFile string `tfsdk:"cert_file"`
	KeyFile  string `tfsdk:"key_file"`
}

func (muster) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName = "muster"
}

func (muster) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	text := schema.StringAttribute{Optional: true}
	secret := schema.StringAttribute{Optional: true, Sensitive: true}
	resp.Schema = schema.Schema{
		Attributes: map[string]schema.Attribute{
			"address":    text,
			"token":      secret,
			"datacenter": text,
			"ca_file":    text,
			"cert_file":  text,
			"key_file":   text,
		},
		Blocks: map[string]schema.Block{"nomad": schema.SingleNestedBlock{
			Attributes: map[string]schema.Attribute{"address": text, "secret_id": secret, "ca_file": text, "cert_file": text, "key_file": text},
		}},
	}
}

// Configure sends no request, so that a run which uses one API never needs the other.
func (muster) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	report(&resp.Diagnostics, "Invalid provider settings", func() error {
		s, err := decode[settings](ctx, tfsdk.State(req.Config))
		if err != nil {
			return err
		}
		c := &cluster{datacenter: s.Datacenter, pending: !req.Config.Raw.IsFullyKnown()}
		resp.ResourceData, resp.DataSourceData = c, c
		if c.pending {
			return nil
		}
		if c.consul, err = dialConsul(s); err != nil {
			return err
		}
		c.nomad, err = dialNomad(s.Nomad)
		return err
	})
}

func (muster) Resources(context.Context) []func() resource.Resource {
	return []func() resource.Resource{
		keysKind.resource, prefixKind.resource, nodeKind.resource, serviceKind.resource,
		policyKind.resource, roleKind.resource, tokenKind.resource, intentionKind.resource,
		configEntryKind.resource, authMethodKind.resource, bindingRuleKind.resource, invitationKind.resource,
		namespaceKind.resource, variableKind.resource, jobKind.resource, nodePoolKind.resource,
		nomadPolicyKind.resource, nomadRoleKind.resource, nomadTokenKind.resource, nomadAuthMethodKind.resource, nomadBindingRuleKind.resource,
		createdCSIKind.resource, registeredCSIKind.resource, createdHostKind.resource, registeredHostKind.resource,
	}
}

func (muster) DataSources(context.Context) []func() datasource.DataSource {
	return []func() datasource.DataSource{keysLookup.source, prefixLookup.source, serviceLookup.source, servicesLookup.source, nodesLookup.source}
}
