package volumespec

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/pattern"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

const (
	maxBlocks         = 64 // capabilities, and constraints
	maxParameterBytes = 16 << 10
	maxPath           = 4096
)

var (
	// A plugin may put a name in a path or a command. The brackets are for per_alloc.
	validName = pattern.New(`^[a-zA-Z0-9_][a-zA-Z0-9_.\[\]-]{0,127}$`)
	// A plugin's ID is the name of its file.
	validPlugin = pattern.New(`^[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}$`)
)

// IsPluginID reports whether a host volume plugin can have that name.
func IsPluginID(name string) bool { return validPlugin.MatchString(name) }

// A fault is a mistake in one top-level key.
type fault struct{ key, cause string }

func (f *fault) Error() string { return f.key + " " + f.cause }

func faultf(key, format string, args ...any) error { return &fault{key, fmt.Sprintf(format, args...)} }

// checkHost checks what creating and registering have in common. An update may leave the name out.
func checkHost(v *api.HostVolume) error {
	least, most := v.RequestedCapacityMinBytes, v.RequestedCapacityMaxBytes
	size := 0
	for key, value := range v.Parameters {
		size += len(key) + len(value) + 1
	}
	switch {
	case v.Name != "" && !validName.MatchString(v.Name):
		return faultf("name", "%.128q must be at most 128 letters, digits, dots, dashes, underscores and brackets, and start with a letter or digit", v.Name)
	case v.PluginID != "" && !IsPluginID(v.PluginID):
		return faultf("plugin_id", "%.128q must be the name of a plugin's file, not a path", v.PluginID)
	case min(least, most, v.CapacityBytes) < 0:
		return faultf("capacity", "cannot be negative")
	case most > 0 && most < least:
		return faultf("capacity_max", "(%d) cannot be less than capacity_min (%d)", most, least)
	case size > maxParameterBytes:
		return faultf("parameters", "may take at most %d bytes", maxParameterBytes)
	case len(v.RequestedCapabilities) > maxBlocks || slices.Contains(v.RequestedCapabilities, nil):
		return faultf("capability", "may be given at most %d times, and cannot be null", maxBlocks)
	case len(v.Constraints) > maxBlocks || slices.Contains(v.Constraints, nil):
		return faultf("constraint", "may be given at most %d times, and cannot be null", maxBlocks)
	}
	for _, c := range v.RequestedCapabilities {
		block := capabilityBlock{string(c.AccessMode), string(c.AttachmentMode)}
		if err := block.check(jobspec.HostAccessModes, jobspec.HostAttachmentModes); err != nil {
			return err
		}
	}
	for _, c := range v.Constraints {
		c.Operand = cmp.Or(c.Operand, "=")
	}
	if err := jobspec.CheckHostVolumeConstraints(v.Constraints); err != nil {
		return faultf("constraint", "is not valid: %v", err)
	}
	return nil
}

func prepareHost(v *api.HostVolume) error {
	if v.Name == "" {
		return faultf("name", "is missing")
	}
	if len(v.RequestedCapabilities) == 0 {
		v.RequestedCapabilities = []*api.HostVolumeCapability{{AccessMode: api.HostVolumeAccessModeSingleNodeWriter, AttachmentMode: api.HostVolumeAttachmentModeFilesystem}}
	}
	return checkHost(v)
}

// PrepareHostCreate fills in the defaults of a volume that a plugin is to create, checks it, and clears what the plugin decides.
func PrepareHostCreate(v *api.HostVolume) (warnings []string, _ error) {
	v.PluginID = cmp.Or(v.PluginID, nodeapi.MkdirPlugin)
	if v.ID == "" && v.HostPath != "" { // an update may repeat what it has read
		return nil, faultf("host_path", "is for registering a volume: a plugin chooses the path of one that it creates")
	}
	if v.ID == "" && v.CapacityBytes != 0 {
		return nil, faultf("capacity", "is for registering a volume: give a plugin capacity_min and capacity_max")
	}
	v.HostPath = ""
	v.CapacityBytes = 0
	if v.PluginID == nodeapi.MkdirPlugin && v.RequestedCapacityMinBytes+v.RequestedCapacityMaxBytes != 0 {
		warnings = append(warnings, "capacity_min and capacity_max are ignored: the mkdir plugin makes a directory with no limit")
	}
	return warnings, prepareHost(v)
}

// PrepareHostRegister fills in the defaults of a volume that is there already, and checks it.
func PrepareHostRegister(v *api.HostVolume) (warnings []string, _ error) {
	least, most := v.RequestedCapacityMinBytes, v.RequestedCapacityMaxBytes
	switch {
	case v.NodeID == "":
		return nil, faultf("node_id", "is missing")
	case !path.IsAbs(v.HostPath) || len(v.HostPath) > maxPath:
		return nil, faultf("host_path", "must be an absolute path")
	case v.CapacityBytes != 0 && (v.CapacityBytes < least || most > 0 && v.CapacityBytes > most):
		return nil, faultf("capacity", "must be between capacity_min and capacity_max")
	}
	if v.PluginID != "" {
		warnings = append(warnings, "plugin_id is ignored: no plugin runs for a registered volume, and deleting one leaves its data")
	}
	if len(v.Parameters) > 0 {
		warnings = append(warnings, fmt.Sprintf("the parameters %.200q are only stored: no plugin runs for a registered volume", slices.Sorted(maps.Keys(v.Parameters))))
	}
	v.PluginID = ""
	return warnings, prepareHost(v)
}
