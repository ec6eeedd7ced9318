package provider

import (
	"strings"
	"testing"
)

func TestFilesThatAreTheSameWhateverTheVariables(t *testing.T) {
	const plainFile = "job \"a\" {\n group \"g\" {\n count = 1\n task \"t\" {\n driver = \"raw_exec\"\n config {\n command = <<-X\n a # b\n X\n }\n }\n }\n}\n"
	withVariable := "variable \"n\" { default = 1 }\n" + plainFile
	for _, c := range []struct {
		file, from, to string
		want           bool
	}{
		{withVariable, "count = 1", "# one\n\n count   = /* or two */ 1 // one", true},
		{withVariable, "\n", "\r\n", true},
		{withVariable, "variable", "\uFEFF# first\nvariable", true},
		{withVariable, "count = 1", "count = var.n", false},
		{withVariable, "count = 1", "# count = 1", false},
		{withVariable, "a # b", "a # c", false},
		{withVariable, `"g"`, `"g "`, false},
		{plainFile, "count = 1", "", true},
		{plainFile, "count = 1", "count = 2", false},
		{plainFile, plainFile, unknown, false},
	} {
		if got := sameWhateverTheVariables(c.file, strings.ReplaceAll(c.file, c.from, c.to)); got != c.want {
			t.Errorf("with %q for %q: got %v, want %v", c.to, c.from, got, c.want)
		}
	}
}
