package provider

import (
	nomad "github.com/hashicorp/nomad/api"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// A topologyRequest says from where a CSI volume is to be reached.
type topologyRequest struct {
	Required  []topologies `tfsdk:"required"`
	Preferred []topologies `tfsdk:"preferred"`
}

type topologies struct {
	List []topology `tfsdk:"topology"`
}

type topology struct {
	Segments map[string]string `tfsdk:"segments"`
}

var (
	topologiesSchema = atMostOneOf(blocks{"topology": listOf(attributes{"segments": schema.MapAttribute{Required: true, ElementType: types.StringType}})})
	topologySchema   = atMostOneOf(blocks{"required": topologiesSchema, "preferred": topologiesSchema})
)

// sent returns nil for a request that names no topology, as a reply does.
func (r topologyRequest) sent() *nomad.CSITopologyRequest {
	convert := func(block []topologies) (sent []*nomad.CSITopology) {
		for _, t := range only(block).List {
			sent = append(sent, &nomad.CSITopology{Segments: t.Segments})
		}
		return sent
	}
	sent := &nomad.CSITopologyRequest{Required: convert(r.Required), Preferred: convert(r.Preferred)}
	if sent.Required == nil && sent.Preferred == nil {
		return nil
	}
	return sent
}

func topologyBlocks(stored *nomad.CSITopologyRequest) []topologyRequest {
	convert := func(list []*nomad.CSITopology) []topologies {
		var block topologies
		for _, t := range list {
			block.List = append(block.List, topology{t.Segments})
		}
		if block.List == nil {
			return nil
		}
		return []topologies{block}
	}
	if stored == nil {
		return nil
	}
	return []topologyRequest{{convert(stored.Required), convert(stored.Preferred)}}
}
