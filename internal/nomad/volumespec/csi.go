package volumespec

import (
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/hcltree"
	"muster/internal/nomad/jobspec"
)

type csiFile struct {
	Type, ID, Name, Namespace    string
	Secrets, Parameters, Context map[string]string

	PluginID     string            `key:"plugin_id"`
	ExternalID   string            `key:"external_id"`
	SnapshotID   string            `key:"snapshot_id"`
	CloneID      string            `key:"clone_id"`
	CapacityMin  hcltree.ByteSize  `key:"capacity_min"`
	CapacityMax  hcltree.ByteSize  `key:"capacity_max"`
	Capabilities []capabilityBlock `key:"capability,capabilities"`
	// Before capability blocks, Nomad took a volume's one capability from these.
	AccessMode     string `key:"access_mode"`
	AttachmentMode string `key:"attachment_mode"`

	MountOptions *struct {
		FSType string   `key:"fs_type"`
		Flags  []string `key:"mount_flags"`
	} `key:"mount_options"`
	Topologies *struct{ Required, Preferred topologiesBlock } `key:"topology_request"`
}

type topologiesBlock struct {
	Topology []struct{ Segments map[string]string }
}

func (b topologiesBlock) topologies() (all []*api.CSITopology) {
	for _, t := range b.Topology {
		all = append(all, &api.CSITopology{Segments: t.Segments})
	}
	return all
}

// spec checks only what the request's path and the capabilities need. The servers check the rest.
func (f *csiFile) spec() (Spec, error) {
	if f.ID == "" {
		return Spec{}, faultf("id", "is missing")
	}
	v := &api.CSIVolume{
		ID: f.ID, Name: f.Name, Namespace: f.Namespace, PluginID: f.PluginID, ExternalID: f.ExternalID, SnapshotID: f.SnapshotID, CloneID: f.CloneID,
		RequestedCapacityMin: int64(f.CapacityMin), RequestedCapacityMax: int64(f.CapacityMax), Secrets: f.Secrets, Parameters: f.Parameters, Context: f.Context,
	}
	if o := f.MountOptions; o != nil {
		v.MountOptions = &api.CSIMountOptions{FSType: o.FSType, MountFlags: o.Flags}
	}
	if t := f.Topologies; t != nil {
		v.RequestedTopologies = &api.CSITopologyRequest{Required: t.Required.topologies(), Preferred: t.Preferred.topologies()}
	}
	spec := Spec{CSI: v}
	capabilities := f.Capabilities
	if older := (capabilityBlock{f.AccessMode, f.AttachmentMode}); older != (capabilityBlock{}) {
		if len(capabilities) == 0 {
			capabilities = []capabilityBlock{older}
		} else if !slices.Contains(capabilities, older) {
			spec.Warnings = append(spec.Warnings, "access_mode and attachment_mode outside a capability block are ignored")
		}
	}
	if len(capabilities) == 0 {
		return Spec{}, faultf("capability", "is missing: add a block with an access_mode and an attachment_mode")
	}
	for _, c := range capabilities {
		if err := c.check(jobspec.CSIAccessModes, jobspec.CSIAttachmentModes); err != nil {
			return Spec{}, err
		}
		v.RequestedCapabilities = append(v.RequestedCapabilities,
			&api.CSIVolumeCapability{AccessMode: api.CSIVolumeAccessMode(c.AccessMode), AttachmentMode: api.CSIVolumeAttachmentMode(c.AttachmentMode)})
	}
	return spec, nil
}

type capabilityBlock struct {
	AccessMode     string `key:"access_mode"`
	AttachmentMode string `key:"attachment_mode"`
}

func (c capabilityBlock) check(accessModes, attachmentModes []string) error {
	if !slices.Contains(accessModes, c.AccessMode) {
		return faultf("capability", "needs an access_mode among %s, not %.64q", strings.Join(accessModes, ", "), c.AccessMode)
	}
	if !slices.Contains(attachmentModes, c.AttachmentMode) {
		return faultf("capability", "needs an attachment_mode among %s, not %.64q", strings.Join(attachmentModes, ", "), c.AttachmentMode)
	}
	return nil
}
