package analysis

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"muster/internal/acl"
)

func TestLint(t *testing.T) {
	const nodes = `|node_prefix "" { policy = "read" }`
	for dialect, cases := range map[acl.Dialect]map[string]string{
		acl.Consul: {
			`key_prefix "app/" { policy = "write" }|key_prefix "app/db/" { policy = "read" }`: "",
			`service "web" { policy = "write" }`:                                              "",
			`service "" { policy = "read" }` + nodes:                                          "1 exact-name",
			`key "app/" { policy = "read" }`:                                                  "1 exact-name",
			`key "app/" { policy = "write" }|key_prefix "app/" { policy = "read" }`:           "",
			`key_prefix "app/*" { policy = "read" }`:                                          "1 exact-name",
			`key "a" { policy = "read" }|key "a" { policy = "read" }`:                         "2 duplicate",
			`key "a" { policy = "read" }|key "a" { policy = "write" }`:                        "1 shadowed",
			`key "a" { policy = "write" }|key "a" { policy = "deny" }`:                        "1 shadowed",
			`operator = "read"|operator = "read"`:                                             "2 duplicate",
			`key_prefix "a" { policy = "read" }|key "ab" { policy = "read" }`:                 "2 redundant",
			`service_prefix "" { policy = "read" }`:                                           "1 no-node-read",
			`service_prefix "" { policy = "read" }` + nodes:                                   "",
			`acl = "write"`: "1 management",
			`acl = "read"`:  "",
		},
		acl.Legacy: {
			`key "app/" { policy = "read" }|service "" { policy = "read" }`: "2 no-node-read",
			`key "app/*" { policy = "read" }`:                               "1 exact-name",
		},
		acl.Nomad: {
			`namespace "*" { policy = "read" }|namespace "prod" { capabilities = ["read-logs"] }`:           "2 narrows-glob",
			`namespace "*" { policy = "read" }|namespace "prod-*" { capabilities = ["read-logs"] }`:         "2 narrows-glob",
			`namespace "*" { policy = "read" }|namespace "prod" { policy = "write" }`:                       "",
			`namespace "*" { policy = "read" }|namespace "prod" { policy = "deny" }`:                        "",
			`namespace "prod-" { policy = "read" }`:                                                         "1 exact-name",
			`namespace "a" { variables {|path "app/" { capabilities = ["read"] } } }`:                       "2 exact-name",
			`operator { policy = "write" }|namespace "a" { capabilities = ["alloc-node-exec"] }`:            "1 management, 2 management",
			`namespace "a" { capabilities = ["read-logs"] }|namespace "a" { capabilities = ["list-jobs"] }`: "2 duplicate",
		},
	} {
		for text, want := range cases {
			var got []string
			for _, f := range Lint(compile(t, dialect, false, strings.ReplaceAll(text, "|", "\n"))) {
				got = append(got, fmt.Sprint(f.Line, " ", f.Fault))
			}
			if strings.Join(got, ", ") != want {
				t.Errorf("%s: got %q, want %q", text, got, want)
			}
		}
	}
}

func TestARuleThatLintWouldRemoveChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dialect := pick(t, acl.Consul, acl.Consul, acl.Nomad)
		rules := slices.Concat(drawRules(t, dialect), drawRules(t, dialect))
		whole := compile(t, dialect, false, strings.Join(rules, "\n"))
		for _, f := range Lint(whole) {
			if f.Remedy == "remove it" {
				less := compile(t, dialect, false, strings.Join(slices.Delete(slices.Clone(rules), f.Line-1, f.Line), "\n"))
				if changes, _ := Diff(whole, less); len(changes) > 0 {
					t.Fatalf("%+v, yet %+v", f, changes)
				}
			}
		}
	})
}
