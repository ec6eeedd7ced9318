package command

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

func TestTextCannotDriveTheTerminal(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"\x1b[2J", "\r", "\n", "\t", "\x7f", "\u009b", "\x9b", "\xff", "\u202e", `"`, `\`, "%s", "é", "a"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(pieces).Draw(t, "pieces"), "")
		printed := func(allowed string, print func(Terminal)) string {
			var out bytes.Buffer
			print(Terminal{Stdout: &out, Stderr: &out})
			got := strings.TrimSuffix(out.String(), "\n")
			if got != strings.ToValidUTF8(got, "") || strings.ContainsFunc(got, func(r rune) bool {
				return (unicode.IsControl(r) || r == '\u202e') && !strings.ContainsRune(allowed, r)
			}) {
				t.Fatalf("%q was printed as %q", text, got)
			}
			return got
		}
		printed("", func(term Terminal) { term.Printf("%s", text) })
		printed("", func(term Terminal) { term.Warnf("%v", text) })
		printed("", func(term Terminal) { term.Table(2, [][]string{{text, text}}) })
		printed("\n\t", func(term Terminal) { term.Text(text) })
		printed("\n\t", func(term Terminal) { term.Report(errors.New(text)) })

		var decoded string
		encoded := printed("", func(term Terminal) { _ = term.JSON(text) })
		if err := json.Unmarshal([]byte(encoded), &decoded); err != nil || decoded != string([]rune(text)) {
			t.Fatalf("%q became the JSON %s: %v", text, encoded, err)
		}
	})
}
