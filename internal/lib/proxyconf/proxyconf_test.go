package proxyconf

import (
	"reflect"
	"slices"
	"testing"
)

func TestParse(t *testing.T) {
	c, idle, err := Parse([]byte(`{"BindPort": "9", "connect_timeout_ms": 5, "protocol": "TCP", "envoy_stats_tags": ["a"]}`))
	if err != nil || !reflect.DeepEqual(c, Config{Protocol: "tcp", BindPort: 9, ConnectTimeoutMs: 5}) || !slices.Equal(idle, []string{"envoy_stats_tags"}) {
		t.Errorf("got %+v, %q, %v", c, idle, err)
	}
	for _, bad := range []string{`{"bind_address": "host"}`, `{"bind_port": 65536}`, `{"handshake_timeout_ms": -1}`, `{"local_service_address": "a"}`, `{"bind_port": []}`, `[`} {
		if c, _, err := Parse([]byte(bad)); err == nil {
			t.Errorf("%s gave %+v", bad, c)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"bind_address": "::1", "connect_timeout_ms": 1e3, "x": {"y": [null]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if c, _, err := Parse([]byte(text)); c.validate() != nil || err != nil && !reflect.DeepEqual(c, Config{}) {
			t.Errorf("got %+v, %v", c, err)
		}
	})
}
