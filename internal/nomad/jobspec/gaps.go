package jobspec

import (
	"reflect"
	"slices"

	"github.com/hashicorp/nomad/api"
)

// gaps lists the fields of a job that Muster does not act on. To add a feature,
// delete its rows and check its block in Prepare.
var gaps = map[string]gap{
	"Job.Multiregion":     lacks("multi-region jobs"),
	"Job.ConsulNamespace": lacks("Consul namespaces").unless(among("default")),
	"Job.VaultNamespace":  lacks("Vault integration"),

	"TaskGroup.Consul":                    lacks("Consul namespaces, partitions and named clusters").unless(defaultConsul),
	"TaskGroup.Disconnect":                lacks("disconnect strategies").unless(defaultDisconnect),
	"TaskGroup.StopAfterClientDisconnect": lacks("disconnect strategies"),
	"TaskGroup.MaxClientDisconnect":       lacks("disconnect strategies"),
	"TaskGroup.PreventRescheduleOnLost":   lacks("disconnect strategies"),
	"TaskGroup.MaxRunDuration":            lacks("run-time limits"),
	"EphemeralDisk.Migrate":               lacks("moving a disk between nodes; sticky works"),

	"NetworkResource.Mode":     lacks(`bridge and CNI networking; mode = "host" works`).unless(among("host")),
	"NetworkResource.CNI":      lacks("CNI networking"),
	"NetworkResource.DNS":      lacks("DNS settings for an allocation"),
	"NetworkResource.Hostname": lacks("host names for an allocation"),
	"NetworkResource.MBits":    ignored("bandwidth is not scheduled"),
	"NetworkResource.Device":   ignored("the node decides it"),
	"NetworkResource.CIDR":     ignored("the node decides it"),
	"NetworkResource.IP":       ignored("the node decides it"),

	"Task.Vault":           lacks("Vault integration"),
	"Task.Secrets":         lacks("secret blocks; a template can read variables"),
	"Task.Consul":          lacks("Consul namespaces, partitions and named clusters").unless(defaultConsul),
	"Task.CSIPluginConfig": lacks("CSI"),
	"Task.ScalingPolicies": lacks("scaling of a task's resources"),
	"Task.Schedule":        lacks("task schedules"),

	"VolumeRequest.AccessMode":     lacks(dynamicVolumes).unless(among("single-node-multi-writer")),
	"VolumeRequest.AttachmentMode": lacks(dynamicVolumes).unless(among("file-system")),
	"VolumeRequest.MountOptions":   lacks(dynamicVolumes),
	"VolumeRequest.Sticky":         lacks(dynamicVolumes),
	"VolumeRequest.PerAlloc":       lacks("a volume for each allocation"),
	"VolumeRequest.ExtraKeysHCL":   ignored("it is obsolete"),
	"VolumeMount.SELinuxLabel":     lacks("SELinux labels"),

	"Resources.Cores":    lacks("reserved cores; cpu works"),
	"Resources.Devices":  lacks("devices"),
	"Resources.NUMA":     lacks("NUMA placement").unless(func(v any) bool { return among("", "none")(v.(api.NUMAResource).Affinity) }),
	"Resources.Networks": lacks("networks in a task; move the block to the group").unless(portless),
	"Resources.IOPS":     ignored("disk traffic is not scheduled"),

	"Template.VaultGrace":          ignored("it is obsolete"),
	"WorkloadIdentity.ServiceName": ignored("a service's identity is for that service"),
	"WorkloadIdentity.ExtraClaims": lacks("extra claims"),

	"Service.Kind":             lacks("Consul service kinds"),
	"Service.Cluster":          lacks("named Consul clusters").unless(among("default")),
	"Service.AddressMode":      lacks("addresses other than the host's").unless(among("auto", "host")),
	"ServiceCheck.AddressMode": lacks("addresses other than the host's").unless(among("host")),
	"ServiceCheck.Expose":      lacks(httpProxying),
	"ServiceCheck.Advertise":   ignored("it is obsolete"),

	"ConsulConnect.Gateway":               lacks("gateways"),
	"ConsulProxy.Expose":                  lacks(httpProxying),
	"ConsulProxy.ExposeConfig":            lacks(httpProxying),
	"ConsulProxy.TransparentProxy":        lacks("transparent proxies; upstreams work"),
	"ConsulUpstream.DestinationNamespace": lacks("Consul namespaces").unless(among("default")),
	"ConsulUpstream.DestinationPartition": lacks("Consul partitions").unless(among("default")),
	"ConsulUpstream.DestinationPeer":      lacks("peering"),
	"ConsulUpstream.LocalBindSocketPath":  lacks("upstreams on Unix sockets in jobs"),
	"ConsulUpstream.LocalBindSocketMode":  lacks("upstreams on Unix sockets in jobs"),
	"ConsulMeshGateway.Mode":              lacks("gateways").unless(among("none")),
	"SidecarTask.Driver":                  lacks(otherProxies),
	"SidecarTask.Config":                  lacks(otherProxies),
	"SidecarTask.User":                    lacks(otherProxies),
	"SidecarTask.Env":                     lacks(otherProxies),
	"SidecarTask.VolumeMounts":            lacks(otherProxies),
	"SidecarTask.Identities":              lacks(otherProxies),
}

const (
	httpProxying = "HTTP-level proxying"
	otherProxies = "sidecars other than its own proxy"
)

type gap struct {
	refused  bool // else ignored, with a warning
	reason   string
	harmless func(any) bool // is given the field's value, less its pointer
}

func lacks(feature string) gap { return gap{refused: true, reason: feature} }
func ignored(why string) gap   { return gap{reason: why} }

func (g gap) unless(harmless func(any) bool) gap {
	g.harmless = harmless
	return g
}

// askedBy treats a zero value as unset, since Nomad's own tools write zeros out.
// A block counts even when it is empty.
func (g gap) askedBy(v reflect.Value) bool {
	v = reflect.Indirect(v)
	if !v.IsValid() || v.Kind() != reflect.Struct && v.IsZero() {
		return false
	}
	return g.harmless == nil || !g.harmless(v.Interface())
}

func (g gap) report(p place, name string) {
	if g.refused {
		p.fail("%s is not supported: Muster lacks %s", name, g.reason)
	} else {
		p.warn("%s is ignored: %s", name, g.reason)
	}
}

func among(values ...string) func(any) bool {
	return func(v any) bool { return slices.Contains(values, v.(string)) }
}

func defaultConsul(v any) bool {
	c, usual := v.(api.Consul), among("", "default")
	return usual(c.Namespace) && usual(c.Cluster) && usual(c.Partition)
}

func defaultDisconnect(v any) bool {
	d := v.(api.DisconnectStrategy)
	return value(d.LostAfter) == 0 && value(d.StopOnClientAfter) == 0 && (d.Replace == nil || *d.Replace) &&
		among("", api.ReconcileOptionBestScore)(value(d.Reconcile))
}

func portless(v any) bool {
	return !slices.ContainsFunc(v.([]*api.NetworkResource), (*api.NetworkResource).HasPorts)
}
