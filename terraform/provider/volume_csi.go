package provider

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"reflect"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"muster/internal/acl"
	"muster/internal/nomad/jobspec"
)

// A csiVolume is what a created and a registered CSI volume have in common.
type csiVolume struct {
	ID           string            `tfsdk:"id"`
	Namespace    string            `tfsdk:"namespace"`
	VolumeID     string            `tfsdk:"volume_id"`
	Name         string            `tfsdk:"name"`
	PluginID     string            `tfsdk:"plugin_id"`
	ExternalID   string            `tfsdk:"external_id"`
	Capabilities []capability      `tfsdk:"capability"`
	MountOptions []mountOptions    `tfsdk:"mount_options"`
	Topologies   []topologyRequest `tfsdk:"topology_request"`
	Secrets      map[string]string `tfsdk:"secrets"`
	Parameters   map[string]string `tfsdk:"parameters"`
	capacityRange
}

type mountOptions struct {
	FSType string   `tfsdk:"fs_type"`
	Flags  []string `tfsdk:"mount_flags"`
}

type createdCSI struct {
	csiVolume
	SnapshotID string `tfsdk:"snapshot_id"`
	CloneID    string `tfsdk:"clone_id"`
	Delete     bool   `tfsdk:"delete_on_destroy"`
}

type registeredCSI struct {
	csiVolume
	Context map[string]string `tfsdk:"context"`
}

var createdCSIKind = csiKind(kind[createdCSI]{
	name:       "csi_volume",
	attributes: attributes{"external_id": assignedText, "snapshot_id": optionalText, "clone_id": optionalText, "delete_on_destroy": optionalSwitch},
	replacedBy: []string{"snapshot_id", "clone_id"},
	protection: func(m *createdCSI) string { return protectData(m.VolumeID, m.Delete) },
	toRemove:   func(m *createdCSI) []demand { return m.toChange() },
	remove:     func(m *createdCSI, s site) error { return s.deleteVolume(m.target("/delete")) },
}, "/create")

var registeredCSIKind = csiKind(kind[registeredCSI]{
	name:       "csi_volume_registration",
	attributes: attributes{"external_id": requiredName, "context": optionalMap},
	replacedBy: []string{"external_id", "context"}, // An update cannot take a key out of the context.
	toRemove:   func(m *registeredCSI) []demand { return all(acl.CSIWriteVolume.On(m.Namespace)) },
	remove:     func(m *registeredCSI, s site) error { return s.deleteVolume(m.target("")) },
}, "")

func (m *createdCSI) sent() *nomad.CSIVolume {
	v := m.csiVolume.sent()
	v.SnapshotID = m.SnapshotID
	v.CloneID = m.CloneID
	return v
}

func (m *createdCSI) update(stored *nomad.CSIVolume) {
	m.csiVolume.update(stored)
	m.SnapshotID = stored.SnapshotID
	m.CloneID = stored.CloneID
}

func (m *registeredCSI) sent() *nomad.CSIVolume {
	v := m.csiVolume.sent()
	v.Context = m.Context
	return v
}

func (m *registeredCSI) update(stored *nomad.CSIVolume) {
	m.csiVolume.update(stored)
	m.Context = stored.Context
}

// A csiModel is *createdCSI or *registeredCSI.
type csiModel[M any] interface {
	*M
	common() *csiVolume
	sent() *nomad.CSIVolume
	update(stored *nomad.CSIVolume)
}

// csiKind gives k what both kinds of CSI volume have. suffix follows the volume's path in a write.
func csiKind[M any, P csiModel[M]](k kind[M], suffix string) kind[M] {
	maps.Copy(k.attributes, attributes{
		"id": derivedText, "namespace": nameOr(nomad.DefaultNamespace), "volume_id": requiredName, "name": nameOrAssigned, "plugin_id": requiredName,
		"capacity_min": optionalSize, "capacity_max": optionalSize, "parameters": optionalMap,
		"secrets": schema.MapAttribute{Optional: true, Sensitive: true, ElementType: types.StringType},
	})
	k.blocks = blocks{
		"capability": atLeastOne(capabilityAttributes(jobspec.CSIAccessModes, jobspec.CSIAttachmentModes)),
		"mount_options": atMostOne(attributes{
			"fs_type":     optionalText,
			"mount_flags": schema.ListAttribute{Optional: true, Sensitive: true, ElementType: types.StringType},
		}),
		"topology_request": topologySchema,
	}
	k.replacedBy = append(k.replacedBy, "namespace", "volume_id", "plugin_id", "parameters", "topology_request")
	k.scheduler = true

	unchanged := func(m, old *M) bool { return old != nil && reflect.DeepEqual(P(m).sent(), P(old).sent()) }
	k.keepSpelling = func(m, old *M) { P(m).common().keepSpelling(P(old).common().capacityRange) }
	k.complete = func(m, _, _ *M) { P(m).common().setID() }
	k.toRead = func(m *M) []demand { return P(m).common().toRead() }
	k.toWrite = func(m, old *M) []demand {
		if unchanged(m, old) {
			return nil
		}
		return P(m).common().toChange()
	}
	k.identify = func(m *M, id string) error {
		v := P(m).common()
		v.VolumeID, v.Namespace = cutNamespace(id)
		v.setID()
		return nil
	}
	k.read = func(m *M, s site) error {
		var stored nomad.CSIVolume
		err := s.get(P(m).common().target(""), &stored)
		if err == nil {
			P(m).update(&stored)
		}
		return err
	}
	k.write = func(m *M, s site, old *M) error {
		v := P(m).common()
		switch {
		case unchanged(m, old):
			return nil
		case old == nil: // The write would take over a volume, which the resource's destruction could then delete.
			if err := s.checkAbsent(v.target(""), "the volume "+v.ID); err != nil {
				return err
			}
		case len(v.Secrets) == 0 && len(P(old).common().Secrets) > 0:
			s.warn(fmt.Sprintf("the volume %q keeps its secrets: an update can replace them, but not remove them all", v.VolumeID))
		}
		return v.put(s, suffix, P(m).sent())
	}
	return k
}

func (m *csiVolume) common() *csiVolume { return m }

func (m *csiVolume) setID() { m.ID = m.VolumeID + "@" + m.Namespace }

func (m *csiVolume) target(suffix string) string {
	return "/v1/volume/csi/" + url.PathEscape(m.VolumeID) + suffix + inNamespace(m.Namespace)
}

func (m *csiVolume) toRead() []demand {
	return []demand{{acl.CSIReadVolume.On(m.Namespace), acl.CSIMountVolume.On(m.Namespace), acl.ReadJob.On(m.Namespace)}}
}

func (m *csiVolume) toChange() []demand {
	return all(acl.CSIWriteVolume.On(m.Namespace), acl.PluginRead.Need())
}

func (m *csiVolume) sent() *nomad.CSIVolume {
	options := only(m.MountOptions)
	v := &nomad.CSIVolume{
		ID: m.VolumeID, Namespace: m.Namespace, Name: known(m.Name), PluginID: m.PluginID, ExternalID: known(m.ExternalID),
		RequestedCapacityMin: sizeOf(m.CapacityMin), RequestedCapacityMax: sizeOf(m.CapacityMax), Secrets: m.Secrets, Parameters: m.Parameters,
		MountOptions:        &nomad.CSIMountOptions{FSType: options.FSType, MountFlags: options.Flags},
		RequestedTopologies: only(m.Topologies).sent(),
	}
	for _, c := range m.Capabilities {
		v.RequestedCapabilities = append(v.RequestedCapabilities,
			&nomad.CSIVolumeCapability{AccessMode: nomad.CSIVolumeAccessMode(c.AccessMode), AttachmentMode: nomad.CSIVolumeAttachmentMode(c.AttachmentMode)})
	}
	return v
}

// update keeps the secrets and the mount flags, which no reply shows.
func (m *csiVolume) update(stored *nomad.CSIVolume) {
	importing := m.PluginID == ""
	if importing || m.CapacityMin != "" { // A volume keeps a capacity_min that an update leaves out.
		m.CapacityMin = spellSize(stored.RequestedCapacityMin, m.CapacityMin)
	}
	m.CapacityMax = spellSize(stored.RequestedCapacityMax, m.CapacityMax)
	m.Name = stored.Name
	m.PluginID = stored.PluginID
	m.ExternalID = stored.ExternalID
	m.Parameters = stored.Parameters
	m.Capabilities = nil
	for _, c := range stored.RequestedCapabilities {
		m.Capabilities = append(m.Capabilities, capability{string(c.AccessMode), string(c.AttachmentMode)})
	}
	if !reflect.DeepEqual(only(m.Topologies).sent(), stored.RequestedTopologies) {
		m.Topologies = topologyBlocks(stored.RequestedTopologies)
	}
	shown := cmp.Or(stored.MountOptions, new(nomad.CSIMountOptions))
	options := mountOptions{FSType: shown.FSType, Flags: shown.MountFlags}
	if flags := only(m.MountOptions).Flags; len(flags) > 0 && len(shown.MountFlags) > 0 {
		options.Flags = flags
	}
	if stored.MountOptions != nil || len(m.MountOptions) > 0 {
		m.MountOptions = []mountOptions{options}
	}
}

func (m *csiVolume) put(s site, suffix string, v *nomad.CSIVolume) error {
	var reply nomad.CSIVolumeRegisterResponse
	if err := s.put(m.target(suffix), nomad.CSIVolumeRegisterRequest{Volumes: []*nomad.CSIVolume{v}}, &reply); err != nil {
		return err
	}
	if len(reply.Volumes) != 1 {
		return errors.New("the reply holds no volume")
	}
	s.warnIfSet(reply.Warnings)
	m.Name = reply.Volumes[0].Name
	m.ExternalID = reply.Volumes[0].ExternalID
	return nil
}
