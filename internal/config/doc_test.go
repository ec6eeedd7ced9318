package config

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/hcltree"
)

func page(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// table returns the rows of the table under a heading.
func table(t *testing.T, heading string) string {
	_, section, _ := strings.Cut(page(t, "configuration.md"), "## "+heading+"\n")
	_, rows, _ := strings.Cut(section, "--- |\n")
	rows, _, _ = strings.Cut(rows, "\n\n")
	return strings.TrimSpace(rows)
}

func honoured(prefix string, t reflect.Type) (keys []string) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return []string{strings.TrimSuffix(prefix, ".")}
	}
	for _, field := range reflect.VisibleFields(t) {
		if names := hcltree.Keys(field); names != nil {
			keys = append(keys, honoured(prefix+names[0]+".", field.Type)...)
		}
	}
	return slices.Sorted(slices.Values(keys))
}

func TestDocsListTheHonouredKeys(t *testing.T) {
	var listed []string
	for line := range strings.Lines(table(t, "Honoured keys")) {
		cells := strings.Split(line, "|")
		for _, key := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(cells[2], -1) {
			listed = append(listed, strings.TrimPrefix(strings.Trim(cells[1], " `")+"."+key[1], "."))
		}
	}
	slices.Sort(listed)
	equal(t, "documented keys", listed, honoured("", reflect.TypeFor[document]()))
}

func TestDocsListTheOtherKeys(t *testing.T) {
	want := map[string]string{}
	for _, old := range slices.Sorted(maps.Keys(renamed)) {
		want["Old keys"] += fmt.Sprintf("| `%s` | `%s` |\n", old, renamed[old])
	}
	for heading, rows := range map[string][]row{"Ignored keys": ignored, "Refused keys": refused} {
		for _, r := range rows {
			idle := cmp.Or(map[string]string{"": " ", "*": " any "}[r.idle], " `"+r.idle+"` ")
			want[heading] += fmt.Sprintf("| `%s` | %s |%s|\n", strings.Join(strings.Fields(r.keys), "`, `"), r.reason, idle)
		}
	}
	for heading, rows := range want {
		if table(t, heading)+"\n" != rows {
			t.Errorf("the table under %q should be:\n%s", heading, rows)
		}
	}
}

func TestEachKeyHasOneClass(t *testing.T) {
	taken := honoured("", reflect.TypeFor[document]())
	keys := slices.Concat(taken, slices.Collect(maps.Keys(renamed)))
	for _, r := range slices.Concat(ignored, refused) {
		keys = append(keys, strings.Fields(r.keys)...)
	}
	for i, key := range keys {
		if slices.Contains(keys[:i], key) {
			t.Errorf("%s is listed twice", key)
		}
	}
	for old, key := range renamed {
		if !slices.Contains(taken, key) {
			t.Errorf("%s is renamed to %s, which is not honoured", old, key)
		}
	}
	for _, f := range keyFlags {
		if !slices.Contains(keys, f.key) || slices.Contains(taken, f.key) != (f.help != "") {
			t.Errorf("-%s needs a known key, and help if and only if that is honoured", f.usage)
		}
	}
}

func TestExamplesInDocsLoad(t *testing.T) {
	for _, name := range []string{"configuration.md", "services.md"} {
		_, example, _ := strings.Cut(page(t, name), "```hcl\n")
		example, _, _ = strings.Cut(example, "```")
		if c, _ := mustLoad(t, "-dev", "-hcl", example); len(c.Services) != 1 {
			t.Errorf("%s: got %+v", name, c.Services)
		}
	}
}
