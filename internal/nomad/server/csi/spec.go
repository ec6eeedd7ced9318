package csi

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/wire"
	"muster/internal/nomad/csiplugin"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
)

// This file turns what a user sends into a volume.

const (
	maxID         = 128      // bytes of an ID or a name
	maxExternalID = 1024     // CSI says 128, and plugins for file servers take more
	maxMapBytes   = 64 << 10 // of the secrets, the parameters or a context
	// redacted stands for the mount flags in replies, since they may hold passwords.
	redacted = "[REDACTED]"
)

// volumeFrom checks a user's volume. It returns the parts that need no word from the provider.
func volumeFrom(namespace string, in *api.CSIVolume) (*state.CSIVolume, error) {
	v := &state.CSIVolume{
		CSIRef: state.CSIRef{Namespace: namespace, ID: in.ID}, CSIStorage: state.CSIStorage{PluginID: in.PluginID, ExternalID: in.ExternalID},
		Name: in.Name, Secrets: conceal(in.Secrets), Parameters: in.Parameters, Context: in.Context,
		SnapshotID: in.SnapshotID, CloneID: in.CloneID, MinBytes: in.RequestedCapacityMin, MaxBytes: in.RequestedCapacityMax,
	}
	if o := in.MountOptions; o != nil {
		v.MountOptions = nodeapi.CSIMountOptions{FSType: o.FSType, Flags: o.MountFlags}
	}
	if t := in.RequestedTopologies; t != nil {
		v.Required = topologiesFrom(t.Required)
		v.Preferred = topologiesFrom(t.Preferred)
	}
	for _, c := range in.RequestedCapabilities {
		if c == nil || !slices.Contains(jobspec.CSIAccessModes, string(c.AccessMode)) || !slices.Contains(jobspec.CSIAttachmentModes, string(c.AttachmentMode)) {
			return nil, wire.BadRequest("a capability needs an access_mode of %s, and an attachment_mode of %s",
				strings.Join(jobspec.CSIAccessModes, ", "), strings.Join(jobspec.CSIAttachmentModes, " or "))
		}
		if usage := (nodeapi.CSIUsage{AccessMode: c.AccessMode, AttachmentMode: c.AttachmentMode}); !slices.Contains(v.Capabilities, usage) {
			v.Capabilities = append(v.Capabilities, usage)
		}
	}
	return v, check(v)
}

func check(v *state.CSIVolume) error {
	switch {
	case v.ID == "" || !isText(v.ID, maxID) || strings.Contains(v.ID, "/") || strings.Trim(v.ID, ".") == "":
		return wire.BadRequest("a volume needs an id of up to %d printable bytes with no slash, not %.200q", maxID, v.ID)
	case v.PluginID == "" || !isText(v.PluginID, maxID):
		return wire.BadRequest("a volume needs a plugin_id")
	case !isText(v.Name, maxID):
		return wire.BadRequest("a volume's name may have %d printable bytes", maxID)
	case !isText(v.ExternalID, maxExternalID) || !isText(v.SnapshotID, maxExternalID) || !isText(v.CloneID, maxExternalID):
		return wire.BadRequest("external_id, snapshot_id and clone_id may have %d printable bytes", maxExternalID)
	case v.SnapshotID != "" && v.CloneID != "":
		return wire.BadRequest("only one of snapshot_id and clone_id is allowed")
	case len(v.Capabilities) == 0:
		return wire.BadRequest("a volume must include at least one capability block")
	case v.MinBytes < 0 || v.MaxBytes < 0 || v.MaxBytes != 0 && v.MaxBytes < v.MinBytes:
		return wire.BadRequest("capacity_min may not be negative, or above capacity_max")
	case max(sizeOf(v.Secrets), sizeOf(v.Parameters), sizeOf(v.Context)) > maxMapBytes:
		return wire.BadRequest("a volume's secrets, parameters and context may take %d bytes each", maxMapBytes)
	case slices.ContainsFunc(slices.Concat(v.Required, v.Preferred), func(t state.CSITopology) bool { return len(t) == 0 }):
		return wire.BadRequest("a topology needs segments")
	}
	return nil
}

func isText(text string, limit int) bool {
	return len(text) <= limit && utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) })
}

func sizeOf[V ~string](m map[string]V) (bytes int) {
	for key, value := range m {
		bytes += len(key) + len(value)
	}
	return bytes
}

func topologiesFrom(in []*api.CSITopology) (all []state.CSITopology) {
	for _, t := range in {
		all = append(all, cmp.Or(t, new(api.CSITopology)).Segments)
	}
	return all
}

// updated returns a stored volume as a user's new version changes it. What that leaves out stays, since replies do not show all.
func updated(old, in *state.CSIVolume) (*state.CSIVolume, error) {
	fixed := func(setting string) error {
		return wire.Conflict("volume %q exists, and its %s cannot be changed: deregister it first, or choose another id", old.ID, setting)
	}
	differs := func(given, stored string) bool { return given != "" && given != stored }
	switch {
	case in.PluginID != old.PluginID:
		return nil, fixed("plugin_id")
	case differs(in.ExternalID, old.ExternalID):
		return nil, fixed("external_id")
	case differs(in.SnapshotID, old.SnapshotID) || differs(in.CloneID, old.CloneID):
		return nil, fixed("snapshot_id or clone_id")
	case len(in.Parameters) > 0 && !maps.Equal(in.Parameters, old.Parameters):
		return nil, fixed("parameters")
	case len(in.Required)+len(in.Preferred) > 0 && (!sameTopologies(in.Required, old.Required) || !sameTopologies(in.Preferred, old.Preferred)):
		return nil, fixed("topology_request")
	case in.MaxBytes != 0 && in.MaxBytes < old.Bytes && in.MaxBytes != old.MaxBytes:
		return nil, wire.BadRequest("volume %q has %d bytes, which is above that capacity_max, and cannot shrink", old.ID, old.Bytes)
	}
	v := *old
	v.Deleting = false
	v.Name = cmp.Or(in.Name, old.Name)
	v.Capabilities = in.Capabilities
	v.MinBytes = cmp.Or(in.MinBytes, old.MinBytes)
	v.MaxBytes = in.MaxBytes
	v.MountOptions = in.MountOptions
	if slices.Contains(in.MountOptions.Flags, redacted) {
		v.MountOptions.Flags = old.MountOptions.Flags
	}
	if len(in.Secrets) > 0 {
		v.Secrets = in.Secrets
	}
	if len(in.Context) > 0 {
		v.Context = overlay(old.Context, in.Context)
	}
	return &v, check(&v)
}

func sameTopologies(a, b []state.CSITopology) bool { return slices.EqualFunc(a, b, maps.Equal) }

// overlay returns a map with the entries of both, and those of top where both have a key.
func overlay(base, top map[string]string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, base)
	maps.Copy(all, top)
	return all
}

func conceal(secrets map[string]string) map[string]acl.Secret {
	concealed := map[string]acl.Secret{}
	for key, value := range secrets {
		concealed[key] = acl.Secret(value)
	}
	return concealed
}

func reveal(secrets map[string]acl.Secret) map[string]string {
	revealed := map[string]string{}
	for key, value := range secrets {
		revealed[key] = value.Reveal()
	}
	return revealed
}

// forController returns what a controller is told of a volume.
func forController(v *state.CSIVolume) csiplugin.Volume {
	told := csiplugin.Volume{
		Name: v.Name, ExternalID: v.ExternalID, Capabilities: v.Capabilities, MountOptions: v.MountOptions,
		Secrets: reveal(v.Secrets), Parameters: v.Parameters, Context: v.Context,
		MinBytes: v.MinBytes, MaxBytes: v.MaxBytes, SnapshotID: v.SnapshotID, CloneID: v.CloneID,
	}
	for _, t := range v.Required {
		told.Required = append(told.Required, t)
	}
	for _, t := range v.Preferred {
		told.Preferred = append(told.Preferred, t)
	}
	return told
}
