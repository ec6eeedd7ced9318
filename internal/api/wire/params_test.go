package wire

import "testing"

func TestAnEmptySwitchIsOffOnTheNomadAPIEvenWhenPassedOn(t *testing.T) {
	for _, c := range []struct {
		api           API
		method, query string
		want          bool
	}{
		{Consul, "DELETE", "x=", true}, {Consul, "PUT", "x=0", false},
		{Nomad, "PUT", "a=&x", true}, {Nomad, "PUT", "a&x=", false},
		{Nomad, "DELETE", "x", false}, {Nomad, "DELETE", "x=", false}, {Nomad, "DELETE", "x=true", true},
	} {
		first, _ := ParseParams(c.api, c.query)
		forwarded, _ := ParseParams(c.api, first.EncodeQuery())
		for _, p := range []Params{first, forwarded} {
			if got, _, err := p.Switch(c.method, "x"); got != c.want || err != nil {
				t.Errorf("%+v as %s: got %v, %v", c, p.raw, got, err)
			}
		}
	}
}
