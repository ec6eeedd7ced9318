package taskenv

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
)

var sample = Env{
	Vars: map[string]string{"A": "1", "LOOP": "${A}", "odd name": "2", "NOMAD_PORT_a_b": "80"},
	node: &api.Node{Name: "n", Attributes: map[string]string{"os.name": "debian"}, Meta: map[string]string{"a.b": "m"}},
}

func TestExpand(t *testing.T) {
	for text, want := range map[string][2]string{ // anywhere, and in a driver's config
		"${A}${A}$A":                      {"11$A", "11$A"},
		"${LOOP}":                         {"${A}", "${A}"},
		"$${A}":                           {"$1", "${A}"},
		"${A:-x} ${B} ${} ${A":            {"${A:-x} ${B} ${} ${A", "${A:-x} ${B} ${} ${A"},
		"${B:-${A}}":                      {"${B:-1}", "${B:-1}"},
		`${env["odd name"]}`:              {"2", "2"},
		"${NOMAD_PORT_a-b}":               {"80", "80"},
		"${attr.os.name} ${meta.a.b}":     {"debian m", "debian m"},
		"${node.unique.name}${meta.none}": {"n${meta.none}", "n${meta.none}"},
	} {
		config := sample.ExpandConfig(map[string]any{"args": []any{text}})
		if got := [2]string{sample.Expand(text), config["args"].([]any)[0].(string)}; got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add(`$${A} ${env["x"]} ${`)
	f.Fuzz(func(t *testing.T, text string) {
		empty := Env{node: new(api.Node)}
		if got := empty.Expand(text); got != text && !strings.Contains(text, "node.") {
			t.Errorf("with nothing to fill in, %q became %q", text, got)
		}
		if got := sample.expand(strings.ReplaceAll(text, "${", "$${"), true); got != text && !strings.Contains(text, `env["`) {
			t.Errorf("escaped, %q became %q", text, got)
		}
	})
}
