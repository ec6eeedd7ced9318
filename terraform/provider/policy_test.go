package provider

import (
	"testing"

	"muster/internal/acl"
)

func TestOnlyMeaninglessSpaceIsIgnored(t *testing.T) {
	const rules = "# keys\nkey \"a b\" { policy = \"read\" }"
	for other, want := range map[string]bool{
		"\uFEFF#keys\r\n\r\nkey \"a b\" {\r\n\tpolicy=\"read\"\r\n}\r\n": true,
		"# keys\nkey \"a  b\" { policy = \"read\" }":                     false,
		"# keys key \"a b\" { policy = \"read\" }":                       false,
		"# a key\nkey \"a b\" { policy = \"read\" }":                     false,
		"# keys\nk ey \"a b\" { policy = \"read\" }":                     false,
		unknown: false,
	} {
		if got := sameButForSpace(acl.Consul, rules, other); got != want {
			t.Errorf("sameButForSpace(%q, %q) = %v, want %v", rules, other, got, want)
		}
	}
}

func TestSpaceInAVariablesPathCounts(t *testing.T) {
	rules := func(path string) string {
		return `namespace "a" { variables { path "` + path + `" { capabilities = ["read"] } } }`
	}
	if sameButForSpace(acl.Consul, rules("a b"), rules("ab")) || !sameButForSpace(acl.Consul, rules("ab"), rules("ab")+"\n") {
		t.Error("the paths were not compared")
	}
}
