package jobspec

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"muster/internal/lib/hcltree"
	"muster/internal/lib/proxyconf"
)

// A keyReader reads a JSON object that has one key of a config block, and returns what has no effect in it.
type keyReader func(object []byte) (ignored []string, err error)

func readProxyKey(object []byte) ([]string, error) {
	_, ignored, err := proxyconf.Parse(object)
	return ignored, err
}

func readUpstreamKey(object []byte) ([]string, error) {
	_, ignored, err := proxyconf.ParseUpstream(object)
	return ignored, err
}

// nodesKeys holds the folded keys that the node sets, with what a job does instead.
var nodesKeys = map[string]string{
	hcltree.Fold("bind_port"):                 "give the sidecar_service, or the gateway's service, a port",
	hcltree.Fold("transparent_dns_port"):      "use a transparent_proxy block",
	hcltree.Fold("transparent_dns_recursors"): "use a transparent_proxy block",
}

// proxyConfig reads each key as the agent and the proxy will, so that no job is accepted whose proxy cannot be registered.
func (p checker) proxyConfig(config map[string]any, read keyReader) {
	for _, key := range slices.Sorted(maps.Keys(config)) {
		given := config[key]
		if text, ok := given.(string); ok && interpolation.MatchString(text) {
			given = nil // only the node knows it
		}
		object, _ := json.Marshal(map[string]any{key: given}) // it came from JSON or HCL
		ignoredKeys, err := read(object)
		instead := nodesKeys[hcltree.Fold(key)]
		switch name := strings.ToLower(key); {
		case err != nil:
			p.need(false, "config", "has a fault: %v", err)
		case instead != "":
			p.need(false, "config", "cannot set %s: %s", name, instead)
		case strings.HasPrefix(name, "envoy_") && strings.HasSuffix(name, "_json"): // it may hold the filters that keep traffic out
			p.need(false, "config", "cannot set %.64q: Muster does not configure Envoy", key)
		default:
			for _, ignoredKey := range ignoredKeys {
				p.in("config").warn("%q is ignored: Muster's proxy has no such setting or value here", ignoredKey)
			}
		}
	}
}
