package telemetry

import (
	"strings"
	"testing"

	"muster/internal/lib/metric"
)

func TestNames(t *testing.T) {
	consul := naming{Settings: DefaultSettings, hasConsul: true, consulHost: "vm", nomadHost: "vm"}
	nomad := naming{Settings: Settings{MetricsPrefix: "nomad", FilterDefault: true}, consulHost: "vm", nomadHost: "vm"}
	filtered := naming{Settings: Settings{MetricsPrefix: "c", PrefixFilter: []string{"+c.raft", "-c.raft.fsm", "+c.raft.fsm"}}, hasConsul: true}
	gauge, counter := metric.Point{Name: "runtime.sys_bytes"}, metric.Point{Name: "raft.apply", Kind: metric.KindCounter}
	consulPort, nomadPort := audience{form: asPrometheus, consul: true}, audience{form: asPrometheus, nomad: true}
	for _, c := range []struct {
		naming naming
		point  metric.Point
		to     audience
		want   string
	}{
		{consul, gauge, consulPort, "consul.vm.runtime.sys_bytes consul.runtime.sys_bytes"},
		{consul, gauge, audience{form: asJSON, consul: true}, "consul.vm.runtime.sys_bytes"},
		{consul, gauge, audience{form: asDogStatsd, consul: true}, "consul.runtime.sys_bytes"},
		{consul, counter, nomadPort, "nomad.raft.apply+host consul.raft.apply"},
		{consul, metric.Point{Name: "nomad.client.uptime"}, consulPort, ""},
		{consul, metric.Point{Name: "consul.state.nodes"}, nomadPort, ""},
		{consul, metric.Point{Name: "muster.build.info"}, audience{form: asStatsd, consul: true}, "muster.vm.build.info"},
		{nomad, gauge, nomadPort, "nomad.runtime.sys_bytes+host nomad.vm.runtime.sys_bytes"},
		{nomad, counter, nomadPort, "nomad.raft.apply+host"},
		{nomad, counter, audience{form: asStatsd, nomad: true}, "nomad.raft.apply+host nomad.raft.apply"},
		{filtered, counter, consulPort, "c.raft.apply"},
		{filtered, metric.Point{Name: "raft.fsm.apply"}, consulPort, ""},
		{filtered, gauge, consulPort, ""},
	} {
		var got []string
		c.naming.names(c.point, c.to, func(name string, labels []metric.Label) {
			for _, label := range labels {
				name += "+" + label.Name
			}
			got = append(got, name)
		})
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s for %+v: got %q, want %q", c.point.Name, c.to, got, c.want)
		}
	}
}
