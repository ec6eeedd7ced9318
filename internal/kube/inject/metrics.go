package inject

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	keyMetrics     = "enable-metrics"
	keyMetricsPort = "prometheus-scrape-port"
	keyMetricsPath = "prometheus-scrape-path"

	defaultMetricsPort = 20200
	metricsPath        = "/metrics"
	scrapePrefix       = "prometheus.io/"
)

// metricsPort returns the port on which the pod's proxy is to serve its metrics, or 0.
func metricsPort(pod *Pod, m Member) (port int, warnings []string, err error) {
	a := Annotations(pod.Meta.Annotations)
	wanted, err := a.Bool(keyMetrics, false)
	if !wanted {
		for _, key := range []string{keyMetricsPort, keyMetricsPath} {
			if a.Get(key) != "" {
				warnings = append(warnings, fmt.Sprintf("%s%s is ignored: %[1]s%[3]s is not true", Prefix, key, keyMetrics))
			}
		}
		return 0, warnings, err
	}
	if path := a.Get(keyMetricsPath); path != "" && path != metricsPath {
		return 0, nil, Invalid(keyMetricsPath, errors.New("the proxy serves its metrics only at "+metricsPath))
	}
	port = defaultMetricsPort
	if text := a.Get(keyMetricsPort); text != "" {
		if port, err = ParsePort(text); err != nil {
			return 0, nil, Invalid(keyMetricsPort, err)
		}
	}
	used := append(tcpPorts(slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)), m.Port, ProxyPort)
	if slices.Contains(used, port) || slices.ContainsFunc(m.Upstreams, func(u Upstream) bool { return u.Port == port }) {
		return 0, nil, Invalid(keyMetricsPort, fmt.Errorf("the pod or its proxy already listens on port %d; pick another", port))
	}
	return port, nil, nil
}

// pointPrometheus annotates the pod with its proxy's metrics, unless it already points Prometheus elsewhere.
func (p *patch) pointPrometheus(a Annotations, port int) (warnings []string) {
	wanted := [][2]string{{"scrape", "true"}, {"port", strconv.Itoa(port)}, {"path", metricsPath}}
	for _, pair := range wanted {
		if own, set := a[scrapePrefix+pair[0]]; set && own != pair[1] {
			return []string{fmt.Sprintf("the pod's own %s annotations are kept: scrape the proxy's port %d as well", scrapePrefix, port)}
		}
	}
	for _, pair := range wanted {
		p.do("add", "/metadata/annotations/"+strings.ReplaceAll(scrapePrefix, "/", "~1")+pair[0], pair[1])
	}
	return nil
}
