package workbench

import (
	"reflect"
	"strings"
	"testing"

	"muster/internal/auth/decisions/demand"
)

const sampleSuite = `# a comment
test "a" {
  policies = ["app.hcl"]
  allow    = ["key:write app/a b", "GET /v1/kv/app/?recurse"]
  deny     = ["nomad.variables:read prod x"]
}
`

func TestASuiteReadsAlikeHoweverItIsSaved(t *testing.T) {
	want, err := parseSuite(sampleSuite, "ci")
	if err != nil || len(want[0].assertions) != 3 {
		t.Fatalf("%+v, %v", want, err)
	}
	for _, text := range []string{"\ufeff" + sampleSuite, strings.ReplaceAll(sampleSuite, "\n", "\r\n"), strings.NewReplacer("test", "Test", "allow", "ALLOW").Replace(sampleSuite)} {
		if got, err := parseSuite(text, "ci"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func FuzzParseSuite(f *testing.F) {
	table, err := demand.Builtin()
	if err != nil {
		f.Fatal(err)
	}
	f.Add(sampleSuite)
	f.Add(`{"test": {"a": {"accessor": "6a12", "on": {"service": "web"}, "deny": ["PUT /v1/job/%2f/scale?namespace=*"]}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		cases, err := parseSuite(text, "ci")
		for _, c := range cases {
			if err != nil || len(c.assertions) == 0 {
				t.Errorf("%+v, %v", c, err)
			}
			for _, a := range c.assertions {
				method, target, _ := strings.Cut(a.text, " ")
				if r, err := demand.Find(table, false, method, target); err == nil && !strings.HasPrefix(r.Pattern, strings.ToUpper(method)) {
					t.Errorf("%q found %s", a.text, r.Pattern)
				}
			}
		}
	})
}
