package intention

import (
	"testing"

	"pgregory.net/rapid"

	"muster/internal/mesh/access"
	"muster/internal/mesh/ca"
	"muster/internal/mesh/entry"
)

func TestAProxysCopyDecidesAsTheAgentDoes(t *testing.T) {
	rules := rapid.Custom(func(t *rapid.T) rule {
		r := rule{
			rapid.SampledFrom([]string{"*", "web", "WEB", "api"}).Draw(t, "source"),
			rapid.SampledFrom([]string{"*", "db"}).Draw(t, "destination"),
			rapid.SampledFrom([]entry.Action{entry.Allow, entry.Deny, ""}).Draw(t, "action"), nil,
		}
		if r.Action == "" {
			r.Permissions = []access.Permission{{Action: access.Allow}}
		}
		return r
	})
	rapid.Check(t, func(t *rapid.T) {
		g := Authorizer{AllowByDefault: rapid.Bool().Draw(t, "the agent's default")}
		p := &policy{TrustDomain: "here", AllowByDefault: rapid.Bool().Draw(t, "the servers' default"), Rules: rapid.SliceOfN(rules, 0, 6).Draw(t, "rules")}
		copied := g.forProxy(p)
		for _, client := range []ca.Identity{{TrustDomain: "here", Service: "web"}, {TrustDomain: "HERE", Service: "Web"}, {TrustDomain: "there", Service: "api"}} {
			want, _ := g.decide(p, client, "db")
			if got, _ := copied.DecideConnection(client.TrustDomain, client.Service); got != want.Authorized {
				t.Fatalf("%+v: the copy says %v, and the agent %+v", client, got, want)
			}
		}
	})
}
