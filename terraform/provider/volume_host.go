package provider

import (
	"fmt"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/volumespec"
)

// A hostVolume is what a created and a registered dynamic host volume have in common.
type hostVolume struct {
	ID           string       `tfsdk:"id"`
	Namespace    string       `tfsdk:"namespace"`
	Name         string       `tfsdk:"name"`
	NodeID       string       `tfsdk:"node_id"`
	HostPath     string       `tfsdk:"host_path"`
	Capabilities []capability `tfsdk:"capability"`
}

type createdHost struct {
	hostVolume
	PluginID    string            `tfsdk:"plugin_id"`
	NodePool    string            `tfsdk:"node_pool"`
	Constraints []constraint      `tfsdk:"constraint"`
	Parameters  map[string]string `tfsdk:"parameters"`
	Delete      bool              `tfsdk:"delete_on_destroy"`
	capacityRange
}

type constraint struct {
	Attribute string `tfsdk:"attribute"`
	Operator  string `tfsdk:"operator"`
	Value     string `tfsdk:"value"`
}

type registeredHost struct {
	hostVolume
	Capacity string `tfsdk:"capacity"`
}

var createdHostKind = hostKind(kind[createdHost]{
	name: "dynamic_host_volume",
	attributes: attributes{
		"node_id": nameOrAssigned, "node_pool": nameOrAssigned, "host_path": assignedText, "plugin_id": nameOr(nodeapi.MkdirPlugin),
		"capacity_min": optionalSize, "capacity_max": optionalSize, "parameters": optionalMap, "delete_on_destroy": optionalSwitch,
	},
	blocks:       blocks{"constraint": listOf(attributes{"attribute": requiredName, "operator": nameOr("="), "value": optionalText})},
	replacedBy:   []string{"plugin_id"},
	keepSpelling: func(m, old *createdHost) { m.keepSpelling(old.capacityRange) },
	protection:   func(m *createdHost) string { return protectData(m.Name, m.Delete) },
}, "create", acl.HostVolumeCreate, volumespec.PrepareHostCreate)

var registeredHostKind = hostKind(kind[registeredHost]{
	name:         "dynamic_host_volume_registration",
	attributes:   attributes{"node_id": requiredName, "host_path": requiredName, "capacity": optionalSize},
	blocks:       blocks{},
	keepSpelling: func(m, old *registeredHost) { keepEqual(sizeOf, &m.Capacity, old.Capacity) },
}, "register", acl.HostVolumeRegister, volumespec.PrepareHostRegister)

func (m *createdHost) sent() *nomad.HostVolume {
	v := m.hostVolume.sent()
	v.PluginID = m.PluginID
	v.NodePool = known(m.NodePool)
	v.Parameters = m.Parameters
	v.RequestedCapacityMinBytes = sizeOf(m.CapacityMin)
	v.RequestedCapacityMaxBytes = sizeOf(m.CapacityMax)
	for _, c := range m.Constraints {
		v.Constraints = append(v.Constraints, nomad.NewConstraint(c.Attribute, c.Operator, c.Value))
	}
	return v
}

func (m *createdHost) update(stored *nomad.HostVolume) error {
	if stored.PluginID == "" {
		return fmt.Errorf("no plugin created the volume %s: it is a muster_dynamic_host_volume_registration", m.ID)
	}
	m.hostVolume.update(stored)
	m.PluginID = stored.PluginID
	if m.NodePool != nomad.NodePoolAll { // The reply names the pool of the volume's node.
		m.NodePool = stored.NodePool
	}
	m.Parameters = stored.Parameters
	m.CapacityMin = spellSize(stored.RequestedCapacityMinBytes, m.CapacityMin)
	m.CapacityMax = spellSize(stored.RequestedCapacityMaxBytes, m.CapacityMax)
	m.Constraints = nil
	for _, c := range stored.Constraints {
		m.Constraints = append(m.Constraints, constraint{c.LTarget, c.Operand, c.RTarget})
	}
	return nil
}

func (m *registeredHost) sent() *nomad.HostVolume {
	v := m.hostVolume.sent()
	v.HostPath = m.HostPath
	v.CapacityBytes = sizeOf(m.Capacity)
	return v
}

func (m *registeredHost) update(stored *nomad.HostVolume) error {
	if stored.PluginID != "" { // Destroying the registration would delete its data.
		return fmt.Errorf("a plugin created the volume %s: it is a muster_dynamic_host_volume", m.ID)
	}
	m.hostVolume.update(stored)
	m.Capacity = spellSize(stored.CapacityBytes, m.Capacity)
	return nil
}

// A hostModel is *createdHost or *registeredHost.
type hostModel[M any] interface {
	*M
	common() *hostVolume
	sent() *nomad.HostVolume
	update(stored *nomad.HostVolume) error
}

// hostKind gives k what both kinds of host volume have. The verb ends the path of a write, which takes the permission.
func hostKind[M any, P hostModel[M]](k kind[M], verb string, permission acl.Permission, prepare func(*nomad.HostVolume) ([]string, error)) kind[M] {
	maps.Copy(k.attributes, attributes{"id": assignedText, "namespace": nameOr(nomad.DefaultNamespace), "name": requiredName})
	k.blocks["capability"] = setOf(capabilityAttributes(jobspec.HostAccessModes, jobspec.HostAttachmentModes), nil)
	k.replacedBy = append(k.replacedBy, "namespace", "name", "node_id")
	k.scheduler = true

	// A volume that is in use takes no update, so none is sent unless it changes something.
	unchanged := func(m, old *M) bool { return old != nil && reflect.DeepEqual(P(m).sent(), P(old).sent()) }
	k.waitsFor = slices.Concat(slices.Collect(maps.Keys(k.attributes)), slices.Collect(maps.Keys(k.blocks)))
	k.validate = func(m *M) ([]string, error) { return prepare(P(m).sent()) }
	k.toRead = func(m *M) []demand { return all(acl.HostVolumeRead.On(P(m).common().Namespace)) }
	k.toRemove = func(m *M) []demand { return all(acl.HostVolumeDelete.On(P(m).common().Namespace)) }
	k.toWrite = func(m, old *M) []demand {
		if unchanged(m, old) {
			return nil
		}
		return all(permission.On(P(m).common().Namespace))
	}
	k.identify = func(m *M, id string) error {
		v := P(m).common()
		v.ID, v.Namespace = cutNamespace(id)
		return nil
	}
	k.read = func(m *M, s site) error {
		var stored nomad.HostVolume
		if err := s.get(P(m).common().target(), &stored); err != nil {
			return err
		}
		return P(m).update(&stored)
	}
	k.write = func(m *M, s site, old *M) error {
		if unchanged(m, old) {
			return nil
		}
		var reply struct{ Volume nomad.HostVolume }
		sent := P(m).sent()
		err := s.put("/v1/volume/host/"+verb+inNamespace(sent.Namespace), nomad.HostVolumeCreateRequest{Volume: sent}, &reply)
		if err != nil || old != nil {
			return err
		}
		return P(m).update(&reply.Volume)
	}
	k.remove = func(m *M, s site) error { return s.deleteVolume(P(m).common().target()) }
	return k
}

func (m *hostVolume) common() *hostVolume { return m }

func (m *hostVolume) target() string {
	return "/v1/volume/host/" + url.PathEscape(m.ID) + inNamespace(m.Namespace)
}

var defaultHostCapabilities = []capability{{string(nomad.HostVolumeAccessModeSingleNodeWriter), string(nomad.HostVolumeAttachmentModeFilesystem)}}

func (m *hostVolume) sent() *nomad.HostVolume {
	v := &nomad.HostVolume{ID: known(m.ID), Namespace: m.Namespace, Name: m.Name, NodeID: known(m.NodeID)}
	capabilities := m.Capabilities
	if len(capabilities) == 0 {
		capabilities = defaultHostCapabilities
	}
	for _, c := range capabilities {
		v.RequestedCapabilities = append(v.RequestedCapabilities,
			&nomad.HostVolumeCapability{AccessMode: nomad.HostVolumeAccessMode(c.AccessMode), AttachmentMode: nomad.HostVolumeAttachmentMode(c.AttachmentMode)})
	}
	return v
}

func (m *hostVolume) update(stored *nomad.HostVolume) {
	m.ID = stored.ID
	m.Name = stored.Name
	m.HostPath = stored.HostPath
	if !strings.EqualFold(m.NodeID, stored.NodeID) {
		m.NodeID = stored.NodeID
	}
	var capabilities []capability
	for _, c := range stored.RequestedCapabilities {
		capabilities = append(capabilities, capability{string(c.AccessMode), string(c.AttachmentMode)})
	}
	if len(m.Capabilities) > 0 || !slices.Equal(capabilities, defaultHostCapabilities) {
		m.Capabilities = distinct(capabilities)
	}
}
