package usage_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"muster/internal/acl"
	"muster/internal/acl/analysis"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/identity"
	"muster/internal/auth/usage"
)

func TestWhoCanEqualsAskingEachToken(t *testing.T) {
	names := rapid.SampledFrom([]string{"", "w", "web", "Web", "web-sidecar-proxy", "x"})
	rule := rapid.Custom(func(t *rapid.T) string {
		level := rapid.SampledFrom([]string{"read", "write", "deny"}).Draw(t, "level")
		if word := rapid.SampledFrom([]string{"", "", "", "", "operator", "mesh", "acl"}).Draw(t, "unnamed"); word != "" {
			return fmt.Sprintf("%s = %q", word, level)
		}
		return fmt.Sprintf("%s %q { policy = %q }", rapid.SampledFrom([]string{"key", "key_prefix", "service", "service_prefix"}).Draw(t, "kind"), names.Draw(t, "name"), level)
	})
	rapid.Check(t, func(t *rapid.T) {
		var sources []identity.RuleSource
		for i, text := range rapid.SliceOfN(rule, 1, 8).Draw(t, "rules") {
			sources = append(sources, identity.RuleSource{Source: acl.Source{Name: fmt.Sprint(i)}, Dialect: acl.Consul, Rules: text})
		}
		need := acl.Need{
			Permission: rapid.SampledFrom([]acl.Permission{acl.KeyRead, acl.ServiceWrite, acl.IntentionRead, acl.MeshRead, acl.ReadJob}).Draw(t, "permission"),
			Scope:      rapid.SampledFrom([]acl.Scope{acl.One, acl.AnyCase, acl.Tree, acl.Somewhere}).Draw(t, "scope"),
		}
		if need.Permission != acl.MeshRead {
			need.Name = names.Draw(t, "asked")
		}
		if need.Permission == acl.ServiceWrite && rapid.Bool().Draw(t, "sidecar") {
			need = need.AsSidecar()
		}
		var holders []identity.Holder
		var want, got []string
		allow := rapid.Bool().Draw(t, "default")
		for i := range 6 {
			h := identity.Holder{AccessorID: fmt.Sprint(i), AllowByDefault: allow, Sources: rapid.SliceOfN(rapid.SampledFrom(sources), 0, 4).Draw(t, "held")}
			if set, _ := (usage.Parser{}).Set(h); analysis.Decide(set.Authorizer, need).Allowed {
				want = append(want, h.AccessorID)
			}
			holders = append(holders, h)
		}
		grantees, err := usage.WhoCan(slices.Values(holders), need, usage.Jobs{})
		for _, g := range grantees {
			got = append(got, g.AccessorID)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}

// BenchmarkWhoCan asks through the API of 50,000 tokens. Each has two of 500 policies of
// 20 rules and a service identity of its own, and one in 250 holds the permission.
func BenchmarkWhoCan(b *testing.B) {
	a := agenttest.Start(b, agenttest.Deny)
	for i := range 500 {
		var rules string
		for j := range 20 {
			rules += fmt.Sprintf("key_prefix \"team-%d/%d/\" { policy = \"write\" }\n", i, j)
		}
		a.Do(root, "PUT", "/v1/acl/policy", map[string]string{"Name": fmt.Sprint("team-", i), "Rules": rules}).Want(http.StatusOK)
	}
	var writers sync.WaitGroup
	for w := range 50 {
		writers.Go(func() {
			for i := w * 1000; i < (w+1)*1000; i++ {
				a.Do(root, "PUT", "/v1/acl/token", fmt.Sprintf(`{"Policies": [{"Name": "team-%d"}, {"Name": "team-%d"}], "ServiceIdentities": [{"ServiceName": "s%d"}]}`, i%500, i/100, i))
			}
		})
	}
	writers.Wait()
	for _, need := range []acl.Need{acl.KeyWrite.On("team-7/3/x"), acl.ServiceRead.On("web")} {
		b.Run(string(need.Permission), func(b *testing.B) {
			for b.Loop() {
				if n := strings.Count(a.Do(root, "PUT", usage.Prefix+"who-can", need).Body, "AccessorID"); n < 200 {
					b.Fatal(n, "grantees")
				}
			}
		})
	}
}

// BenchmarkRecording is all that recording adds to a read of a key, for a token that has read it before.
func BenchmarkRecording(b *testing.B) {
	tracker, needs := usage.NewTracker(nil, nil), make([]acl.Need, 10_000)
	for i := range needs {
		needs[i] = acl.KeyRead.On(fmt.Sprintf("app/%d/%d", i/50, i%50))
	}
	for i := 0; b.Loop(); i++ {
		tracker.Recorder(root).Add(needs[i%len(needs)])
	}
}
