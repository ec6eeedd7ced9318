package telemetry

import (
	"slices"
	"strings"

	"muster/internal/lib/metric"
)

// A form is a way in which metrics leave the agent.
type form uint8

const (
	asJSON form = iota
	asPrometheus
	asStatsd // and statsite, which both join the labels' values to the name
	asDogStatsd
)

// An audience is a form, and the APIs whose series it is given.
type audience struct {
	form          form
	consul, nomad bool
}

// A naming gives series the names that Consul and Nomad would.
type naming struct {
	Settings
	hasConsul bool
	// consulHost goes into the names of gauges, and nomadHost into a label. Both are empty with disable_hostname.
	consulHost, nomadHost string
}

// names calls yield with each name under which the audience is given a series.
func (n *naming) names(p metric.Point, to audience, yield func(name string, labels []metric.Label)) {
	emit := func(name string, labels []metric.Label) {
		if n.allows(name) {
			yield(name, labels)
		}
	}
	switch family, rest, _ := strings.Cut(p.Name, "."); family {
	case "muster":
		if to.form == asStatsd && n.consulHost != "" { // otherwise the agents' values would overwrite each other
			emit("muster."+n.consulHost+"."+rest, p.Labels)
		} else {
			emit(p.Name, p.Labels)
		}
	case "consul":
		if to.consul {
			n.consulNames(rest, p, to.form, emit)
		}
	case "nomad":
		if to.nomad {
			emit(p.Name, n.withHost(p.Labels))
		}
	default:
		if to.nomad && (!n.hasConsul || n.MetricsPrefix != "nomad") {
			emit("nomad."+p.Name, n.withHost(p.Labels))
		}
		// Muster 0.1 named these series in Consul's way on every port, and those names stay.
		switch {
		case n.hasConsul:
			n.consulNames(p.Name, p, to.form, emit)
		case n.consulHost == "", to.form == asDogStatsd:
		case p.Kind == metric.KindGauge:
			emit(n.prefixed(n.consulHost+"."+p.Name), p.Labels)
		case to.form == asStatsd:
			emit(n.prefixed(p.Name), p.Labels)
		}
	}
}

// consulNames puts the host's name into that of a gauge, as Consul does. Prometheus is also
// given the name without it, since no dashboard could ask for every host's.
func (n *naming) consulNames(name string, p metric.Point, to form, emit func(string, []metric.Label)) {
	withHost := p.Kind == metric.KindGauge && n.consulHost != "" && to != asDogStatsd
	if withHost {
		emit(n.prefixed(n.consulHost+"."+name), p.Labels)
	}
	if !withHost || to == asPrometheus {
		emit(n.prefixed(name), p.Labels)
	}
}

func (n *naming) prefixed(name string) string {
	if n.MetricsPrefix == "" {
		return name
	}
	return n.MetricsPrefix + "." + name
}

func (n *naming) withHost(labels []metric.Label) []metric.Label {
	if n.nomadHost == "" {
		return labels
	}
	return append(slices.Clip(labels), metric.Label{Name: "host", Value: n.nomadHost})
}

// allows applies prefix_filter: the longest prefix decides, and of two alike the one that blocks.
func (n *naming) allows(name string) bool {
	allowed, longest := n.FilterDefault, 0
	for _, rule := range n.PrefixFilter {
		blocks := rule[0] == '-'
		if strings.HasPrefix(name, rule[1:]) && (len(rule) > longest || len(rule) == longest && blocks) {
			allowed = !blocks
			longest = len(rule)
		}
	}
	return allowed
}

// named returns the readings under the audience's names.
func (n *naming) named(readings []reading, to audience) []reading {
	all := make([]reading, 0, len(readings))
	for _, r := range readings {
		n.names(r.Point, to, func(name string, labels []metric.Label) {
			all = append(all, reading{metric.Point{Name: name, Kind: r.Kind, Value: r.Value, Labels: labels}, r.history})
		})
	}
	return all
}
