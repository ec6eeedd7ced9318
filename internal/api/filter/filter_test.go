package filter

import (
	"strings"
	"testing"

	"muster/internal/acl"
)

type stamp struct{ Index uint64 }

type check struct{ Status string }

type row struct {
	Name   string
	Port   int
	Up     bool
	Tags   []string
	Meta   map[string]string
	Checks []*check
	Owner  *check
	Token  acl.Secret
	Inner  string `json:"-"`
	stamp
}

var sample = &row{
	Name: "web", Port: 80, Tags: []string{"a", "b"}, Meta: map[string]string{"env": "prod"},
	Checks: []*check{{"passing"}, nil, {"warning"}}, stamp: stamp{7},
}

func TestExpressions(t *testing.T) {
	for text, want := range map[string]bool{
		`Name == web and Port == 80 and Up == false and Index == 7`: true,
		`not (Name != "web") or Port == 1`:                          true,
		`"a" in Tags and Tags contains "b" and "c" not in Tags`:     true,
		`"e" in Name and env in Meta and Meta["env"] matches "^p"`:  true,
		`Checks.Status == "warning" and Checks.Status != "warning"`: true,
		`Checks.Status == "critical"`:                               false,
		`Tags.0 == "a" and Tags.5 != "a"`:                           true,
		`Meta.rack == "" or Owner.Status == "" or Owner is not nil`: false,
		`Meta.rack != "a" and Meta.rack is empty and Owner is nil`:  true,
		`all Tags as t { t matches "[ab]" }`:                        true,
		`all Checks as c { c.Status == "passing" }`:                 false,
		`any Meta as k, v { k == "env" and v == "prod" }`:           true,
		`Name == "((((((((("`:                                       false,
		`(((((Port == 80 and Up == false)))))`:                      true,
	} {
		if matches, err := Compile[*row](text); err != nil || matches(sample) != want {
			t.Errorf("%s: want %v; error %v", text, want, err)
		}
	}
}

func TestMistakesAreRefusedBeforeAnyRow(t *testing.T) {
	for text, want := range map[string]string{
		`Title == "a"`: `no "Title"`, `Checks.Colour == 1`: `no "Colour"`, `Token == "a"`: `no "Token"`, `Inner == "a"`: `no "Inner"`,
		`Port == "x"`: "invalid syntax", `Tags == "a"`: "cannot be compared", `Port is empty`: "does not apply",
		`Name matches "("`: "regexp", `any Name as n { n == 1 }`: "neither", `Name ==`: "no match",
		strings.Repeat("(", 30) + `Name == "a"`:                 "nested too deeply",
		"(((((" + strings.Repeat("a==1 or ", 900) + "a==1)))))": "max number",
	} {
		if _, err := Compile[*row](text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: %v, want %s", text, err, want)
		}
	}
}

func FuzzCompile(f *testing.F) {
	f.Add(`(Checks.Status == "a" or "x" in Tags) and any Tags as i, t { t matches "b" } and "/Meta/x" is empty`)
	f.Fuzz(func(t *testing.T, text string) {
		matches, err := Compile[*row](text)
		opposite, otherErr := Compile[*row]("not (" + text + ")")
		if text != "" && err == nil && otherErr == nil && matches(sample) == opposite(sample) {
			t.Errorf("%q equals its negation", text)
		}
	})
}
