package cli

import (
	"bytes"
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/cli/command"
)

// Help must show examples, and an example may use only options that exist.
func TestHelp(t *testing.T) {
	checkHelp(t, commands("consul"))
	checkHelp(t, nomadCommands("nomad"))
}

func checkHelp(t *testing.T, root *command.Command) {
	help := func(words []string) string {
		var out bytes.Buffer
		if code := root.Run(append(slices.Clone(words), "-help"), command.Terminal{Stdout: &out, Stderr: &out}); code != 0 {
			t.Errorf("%v -help exited with %d: %s", words, code, &out)
		}
		return out.String()
	}
	option := regexp.MustCompile(`(?:^| )(-[a-z][a-z0-9-]*)`)
	var walk func(c *command.Command, words []string)
	walk = func(c *command.Command, words []string) {
		text := help(words)
		if !strings.Contains(text, "\n  $ "+strings.Join(append([]string{root.Name}, words...), " ")) {
			t.Errorf("%v has no example:\n%s", words, text)
		}
		for _, sub := range c.Sub {
			walk(sub, append(slices.Clone(words), sub.Name))
		}
		if c.Sub != nil {
			return
		}
		for _, match := range option.FindAllStringSubmatch(strings.Join(c.Examples, " "), -1) {
			if !regexp.MustCompile(`(?m)^  ` + match[1] + `(=|$)`).MatchString(text) {
				t.Errorf("an example of %v uses %s, which it lacks", words, match[1])
			}
		}
	}
	walk(root, nil)
}

func FuzzParseExport(f *testing.F) {
	for _, seed := range []string{`[{"key":"a","flags":1,"value":"YQ=="}]`, `[null]`, "[\n{", ``, `{}`, `[{"key":"a","value":"!"}]`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		entries, err := parseExport(text)
		if err != nil {
			return
		}
		written, err := json.Marshal(entries)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := parseExport(string(written)); err != nil || !reflect.DeepEqual(again, entries) {
			t.Errorf("%q read back as %v, %v; want %v", written, again, err, entries)
		}
	})
}
