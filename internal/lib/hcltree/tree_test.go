package hcltree

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func outline(v *Value) string {
	var parts []string
	for _, item := range v.Items {
		parts = append(parts, outline(item))
	}
	for _, f := range v.Fields {
		parts = append(parts, fmt.Sprintf("%s@%d:%s", f.Name, f.Line, outline(f.Value)))
	}
	if v.Kind == List || v.Kind == Object {
		return "(" + strings.Join(parts, " ") + ")"
	}
	return v.Text
}

func TestEverySpellingGivesOneTree(t *testing.T) {
	const clean = "a \"b\" { c = [1, true] }\nd = \"é\"\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"clean":    clean,
		"crlf":     strings.ReplaceAll(clean, "\n", "\r\n"),
		"bom":      "\ufeff" + clean,
		"utf-16":   utf16,
		"comments": "a \"b\" { c = [1, true,] } # x\n/* y */ d = \"é\" // z",
		"assigned": "a = { b = { c = [1, true] } }\nd = \"é\"",
		"json":     "\ufeff{\"a\": {\"b\": {\"c\": [1, true]}},\r\n\"d\": \"é\"}",
	} {
		tree, err := Parse([]byte(text))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got, want := outline(tree), "(a@1:(b@1:(c@1:(1 true))) d@2:é)"; got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestFaultsNameTheirLineAndNoValue(t *testing.T) {
	for text, want := range map[string]string{
		"a = 1\nb =":                       "line 2: the text ends",
		"a = 1\nb = # c":                   "line 2: the text ends",
		"\nb {\n c = 1\n":                  "line 2: the text ends",
		"a = 1\nb = \"hunter2":             "line 2: literal not terminated",
		"a = 1\nb = hunter2":               "line 2: expected a value",
		"a = 1\nb \"hunter2\"":             "line 2: expected '='",
		"{\"a\": 1,\n\"b\": {":             "line 2: invalid JSON",
		"{\"a\": 1}\n{}":                   "line 2: invalid JSON",
		strings.Repeat("a {", 1<<16):       "line 1: nested more",
		strings.Repeat("a ", 1<<16) + "{}": "line 1: nested more",
		`{"a":` + strings.Repeat("[", 40) + strings.Repeat("]", 40) + "}": "line 1: nested more",
	} {
		_, err := Parse([]byte(text))
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Parse(%.30q) = %v, want %s", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{`a "b" { c = [1, "${x}"] }`, `{"a":[null,{}]}`, "a = <<-E\n  x\n  E\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, src []byte) {
		tree, err := Parse(src)
		if at, ok := errors.AsType[*Error](err); err != nil && (!ok || at.Line < 1) {
			t.Fatalf("error without a line: %v", err)
		}
		if err == nil && tree.Kind != Object {
			t.Fatalf("top level is %s", tree.Kind)
		}
	})
}
