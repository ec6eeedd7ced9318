package inject

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"muster/internal/consul/catalog"
	"muster/internal/lib/hcltree"
	"muster/internal/lib/pattern"
)

// Prefix starts every annotation that Muster reads. It is Consul's, so that manifests carry over.
const Prefix = "consul.hashicorp.com/"

const (
	keyInject      = "connect-inject"
	keyStatus      = "connect-inject-status"
	keyService     = "connect-service"
	keyPort        = "connect-service-port"
	keyUpstreams   = "connect-service-upstreams"
	keyTags        = "service-tags"
	keyMeta        = "service-meta-"
	keyTransparent = "transparent-proxy"
	keyResource    = "sidecar-proxy-"

	maxTags      = 256
	maxMetaPairs = 56 // the catalog's 64, less room for the sync's own
)

var supported = []string{
	keyInject, keyStatus, keyService, keyPort, keyUpstreams, keyTags, keyTransparent, keyMetrics, keyMetricsPort, keyMetricsPath,
	keyResource + "cpu-request", keyResource + "cpu-limit", keyResource + "memory-request", keyResource + "memory-limit",
}

// harmless lists, by how they start, the annotations that a pod works without.
var harmless = []struct{ starts, because string }{
	{"transparent-proxy- consul-dns", "Muster has no transparent proxy on Kubernetes"},
	{"enable-metrics-merging service-metrics- merged-metrics-", "the proxy serves only its own metrics"},
	{"consul-envoy-proxy-concurrency", "the proxy is not Envoy"},
	{"enable-sidecar-proxy-lifecycle sidecar-proxy-lifecycle-", "the proxy always starts before the pod's containers and stops after them"},
	{"use-proxy-health-check", "the instance's check follows the pod's readiness"},
	{"kubernetes-service service-ignore", "a pod joins the mesh by its own annotations, with or without a Service"},
	{"service-sync service-name service-port", "it belongs on a Service"},
	{"original-pod consul-k8s-version", "it is another injector's note"},
}

// Annotations are an object's annotations.
type Annotations map[string]string

// Get returns the value of Prefix+key, without the white space that YAML's block forms leave around it.
func (a Annotations) Get(key string) string { return strings.TrimSpace(a[Prefix+key]) }

// Bool returns the value of Prefix+key, or fallback if it is not set.
// The chart's match conditions spell false in the same ways.
func (a Annotations) Bool(key string, fallback bool) (bool, error) {
	if _, set := a[Prefix+key]; !set {
		return fallback, nil
	}
	value, err := strconv.ParseBool(strings.ToLower(a.Get(key)))
	if err != nil {
		return false, Invalid(key, fmt.Errorf(`%.64q is neither "true" nor "false"`, a.Get(key)))
	}
	return value, nil
}

// Invalid names the annotation that err is about.
func Invalid(key string, err error) error {
	return fmt.Errorf("annotation %s%s: %w", Prefix, key, err)
}

// Describe returns the tags and the metadata that the annotations give an instance.
func (a Annotations) Describe() (tags []string, meta map[string]string, err error) {
	const comma = "\x00" // stands for an escaped comma
	for tag := range strings.SplitSeq(strings.ReplaceAll(a.Get(keyTags), `\,`, comma), ",") {
		tag = strings.TrimSpace(tag)
		if tag != "" {
			tags = append(tags, strings.ReplaceAll(tag, comma, ","))
		}
	}
	if len(tags) > maxTags {
		return nil, nil, Invalid(keyTags, fmt.Errorf("%d tags, limit %d", len(tags), maxTags))
	}
	meta = map[string]string{}
	for key, value := range a {
		if name, ok := strings.CutPrefix(key, Prefix+keyMeta); ok {
			meta[name] = value
		}
	}
	if len(meta) > maxMetaPairs {
		return nil, nil, Invalid(keyMeta+"*", fmt.Errorf("%d of them, limit %d", len(meta), maxMetaPairs))
	}
	if err := catalog.ValidateMeta("service", meta); err != nil {
		return nil, nil, Invalid(keyMeta+"*", err)
	}
	return tags, meta, nil
}

// checkSupported refuses the annotations that Muster cannot honour, and warns of those among them that are harmless.
func (a Annotations) checkSupported() (warnings []string, err error) {
	for _, full := range slices.Sorted(maps.Keys(a)) {
		key, ours := strings.CutPrefix(full, Prefix)
		if !ours || slices.Contains(supported, key) || strings.HasPrefix(key, keyMeta) {
			continue
		}
		because := whyHarmless(key)
		if because == "" {
			return nil, Invalid(key, fmt.Errorf("not supported by Muster; remove it (the nearest that is supported is %s)", hcltree.Nearest(key, supported)))
		}
		warnings = append(warnings, fmt.Sprintf("%s is ignored: %s", full, because))
	}
	transparent, err := a.Bool(keyTransparent, false)
	if transparent {
		err = Invalid(keyTransparent, errors.New("Muster has no transparent proxy on Kubernetes; list the services that the pod calls in "+Prefix+keyUpstreams))
	}
	return warnings, err
}

func whyHarmless(key string) string {
	for _, group := range harmless {
		if slices.ContainsFunc(strings.Fields(group.starts), func(start string) bool { return strings.HasPrefix(key, start) }) {
			return group.because
		}
	}
	return ""
}

// Resources are a container's requests and limits.
type Resources struct {
	Requests Quantities `json:"requests,omitzero"`
	Limits   Quantities `json:"limits,omitzero"`
}

// Quantities are amounts in Kubernetes' notation, such as 100m or 64Mi.
type Quantities struct {
	CPU    string `json:"cpu,omitempty"`
	Memory string `json:"memory,omitempty"`
}

var quantity = pattern.New(`^([0-9]{1,18}(\.[0-9]{0,9})?|\.[0-9]{1,9})([mkMGT]|[KMGT]i|[eE][0-9]{1,2})?$`)

// resources returns the sidecar's resources: those that the annotations give, and otherwise those of r.
func (a Annotations) resources(r Resources) (Resources, error) {
	read := func(key string, into *string) error {
		value := a.Get(keyResource + key)
		if value != "" && !quantity.MatchString(value) {
			return Invalid(keyResource+key, fmt.Errorf("%.64q is not a quantity such as 100m or 64Mi", value))
		}
		*into = cmp.Or(value, *into)
		return nil
	}
	errs := []error{
		read("cpu-request", &r.Requests.CPU),
		read("cpu-limit", &r.Limits.CPU),
		read("memory-request", &r.Requests.Memory),
		read("memory-limit", &r.Limits.Memory),
	}
	return r, cmp.Or(errs...)
}
