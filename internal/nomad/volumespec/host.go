package volumespec

import (
	"cmp"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/hcltree"
)

// A hostFile also takes the API's spellings, so that the JSON of `volume status` can be edited and sent again.
type hostFile struct {
	Type, ID, Name, Namespace string

	PluginID    string           `key:"plugin_id"`
	NodePool    string           `key:"node_pool"`
	NodeID      string           `key:"node_id"`
	HostPath    string           `key:"host_path"`
	Capacity    hcltree.ByteSize `key:"capacity,CapacityBytes"`
	CapacityMin hcltree.ByteSize `key:"capacity_min,RequestedCapacityMinBytes"`
	CapacityMax hcltree.ByteSize `key:"capacity_max,RequestedCapacityMaxBytes"`
	Parameters  map[string]string

	Capabilities []capabilityBlock `key:"capability,capabilities,RequestedCapabilities"`
	Constraints  []constraintBlock `key:"constraint,constraints"`

	// The servers set these.
	State, StateDescription                          string
	CreateIndex, ModifyIndex, CreateTime, ModifyTime int64
}

type constraintBlock struct {
	Attribute string `key:"attribute,LTarget"`
	Operator  string `key:"operator,Operand"`
	Value     string `key:"value,RTarget"`
	// Each of these stands for an operator with its value.
	Regexp, Version, Semver string
	SetContains             string `key:"set_contains"`
}

func (c constraintBlock) constraint() (*api.Constraint, error) {
	for _, short := range [][2]string{
		{api.ConstraintRegex, c.Regexp}, {api.ConstraintVersion, c.Version}, {api.ConstraintSemver, c.Semver}, {api.ConstraintSetContains, c.SetContains},
	} {
		if short[1] == "" {
			continue
		}
		if c.Operator != "" || c.Value != "" {
			return nil, faultf("constraint", "has %s, and so can have no other operator or value", short[0])
		}
		c.Operator = short[0]
		c.Value = short[1]
	}
	return api.NewConstraint(c.Attribute, cmp.Or(c.Operator, "="), c.Value), nil
}

func (f *hostFile) spec() (Spec, error) {
	v := &api.HostVolume{
		ID: f.ID, Name: f.Name, Namespace: f.Namespace, PluginID: f.PluginID, NodePool: f.NodePool, NodeID: f.NodeID, HostPath: f.HostPath, Parameters: f.Parameters,
		CapacityBytes: int64(f.Capacity), RequestedCapacityMinBytes: int64(f.CapacityMin), RequestedCapacityMaxBytes: int64(f.CapacityMax),
	}
	for _, c := range f.Capabilities {
		v.RequestedCapabilities = append(v.RequestedCapabilities,
			&api.HostVolumeCapability{AccessMode: api.HostVolumeAccessMode(c.AccessMode), AttachmentMode: api.HostVolumeAttachmentMode(c.AttachmentMode)})
	}
	for _, block := range f.Constraints {
		c, err := block.constraint()
		if err != nil {
			return Spec{}, err
		}
		v.Constraints = append(v.Constraints, c)
	}
	return Spec{Host: v}, checkHost(v)
}
