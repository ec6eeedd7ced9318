package jobspec

import (
	"reflect"
	"slices"

	"github.com/hashicorp/nomad/api"
)

// unsupportedFields lists the fields of a job that Muster does not act on. To add a feature,
// delete its rows and check its block in Prepare.
var unsupportedFields = map[string]unsupported{
	"Job.Multiregion":     lacks("multi-region jobs"),
	"Job.ConsulNamespace": lacks("Consul namespaces").unless(isOneOf("default")),

	"TaskGroup.Consul":         lacks("Consul namespaces, partitions and named clusters").unless(defaultConsul),
	"TaskGroup.MaxRunDuration": lacks("run-time limits"),

	"NetworkResource.MBits":  ignored("bandwidth is not scheduled"),
	"NetworkResource.Device": ignored("the node decides it"),
	"NetworkResource.CIDR":   ignored("the node decides it"),
	"NetworkResource.IP":     ignored("the node decides it"),

	"Task.Consul":   lacks("Consul namespaces, partitions and named clusters").unless(defaultConsul),
	"Task.Schedule": lacks("task schedules"),

	"VolumeRequest.ExtraKeysHCL": ignored("it is obsolete"),

	"Resources.NUMA": lacks("NUMA placement").unless(func(v any) bool { return isOneOf("", "none")(v.(api.NUMAResource).Affinity) }),
	"Resources.IOPS": ignored("disk traffic is not scheduled"),

	"Vault.Policies":               ignored("a token has the policies of the role that its task logs in with; name one with role"),
	"Template.VaultGrace":          ignored("it is obsolete"),
	"WorkloadIdentity.ServiceName": ignored("a service's identity is for that service"),
	"WorkloadIdentity.ExtraClaims": lacks("extra claims"),

	"Service.Kind":           lacks("Consul service kinds"),
	"Service.Cluster":        lacks("named Consul clusters").unless(isOneOf("default")),
	"ServiceCheck.Advertise": ignored("it is obsolete"),

	"ConsulGatewayProxy.EnvoyDNSDiscoveryType": ignored("Muster's proxy looks a host name up for each connection"),
	"ConsulGatewayTLSConfig.CipherSuites":      lacks("a choice of cipher suites"),
	"ConsulGatewayTLSConfig.SDS":               lacks(sds),
	"ConsulIngressService.TLS":                 lacks(sds),

	"ConsulUpstream.DestinationNamespace": lacks("Consul namespaces").unless(isOneOf("default")),
	"ConsulUpstream.DestinationPartition": lacks("Consul partitions").unless(isOneOf("default")),
	"ConsulUpstream.DestinationPeer":      lacks("peering"),
	"ConsulUpstream.LocalBindSocketPath":  lacks("upstreams on Unix sockets in jobs"),
	"ConsulUpstream.LocalBindSocketMode":  lacks("upstreams on Unix sockets in jobs"),
	"SidecarTask.User":                    lacks(otherProxies),
	"SidecarTask.Env":                     lacks(otherProxies),
	"SidecarTask.VolumeMounts":            lacks(otherProxies),
	"SidecarTask.Identities":              lacks(otherProxies),
}

const (
	otherProxies = "sidecars other than its own proxy"
	sds          = "SDS: a gateway takes its certificate from the mesh's CA"
)

// An unsupported says what happens to a job that sets a field which Muster does not act on.
type unsupported struct {
	refused  bool // else ignored, with a warning
	reason   string
	harmless func(any) bool // if set, reports whether the field's dereferenced value needs no feature
}

func lacks(feature string) unsupported { return unsupported{refused: true, reason: feature} }
func ignored(why string) unsupported   { return unsupported{reason: why} }

func (g unsupported) unless(harmless func(any) bool) unsupported {
	g.harmless = harmless
	return g
}

// isUsed reports whether the field's value asks for the missing feature. It treats a zero value as unset,
// since Nomad's own tools write zeros out. A block counts even when it is empty.
func (g unsupported) isUsed(v reflect.Value) bool {
	v = reflect.Indirect(v)
	if !v.IsValid() || v.Kind() != reflect.Struct && v.IsZero() {
		return false
	}
	return g.harmless == nil || !g.harmless(v.Interface())
}

func (g unsupported) report(p checker, name string) {
	if g.refused {
		p.fail("%s is not supported: Muster lacks %s", name, g.reason)
	} else {
		p.warn("%s is ignored: %s", name, g.reason)
	}
}

func isOneOf(values ...string) func(any) bool {
	return func(v any) bool { return slices.Contains(values, v.(string)) }
}

func defaultConsul(v any) bool {
	c := v.(api.Consul)
	usual := isOneOf("", "default")
	return usual(c.Namespace) && usual(c.Cluster) && usual(c.Partition)
}
