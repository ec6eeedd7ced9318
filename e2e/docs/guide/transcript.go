package guide

import (
	"regexp"
	"strings"
)

// exampleDecision stands for a decision's ID, in output and in later commands.
const exampleDecision = "01JFX3…"

// A step is one command of a transcript, with the output that the guide shows for it.
type step struct{ command, shown string }

// steps splits a transcript, which starts with a prompt, at its prompts.
func steps(transcript string) []step {
	var all []step
	for _, text := range strings.Split("\n"+transcript, "\n$ ")[1:] {
		command, shown, _ := strings.Cut(text, "\n")
		all = append(all, step{command, strings.TrimSpace(shown)})
	}
	return all
}

var (
	spaces   = regexp.MustCompile(`[ \t]+`)
	ellipsis = regexp.MustCompile(` ?… ?`)
)

// tidy removes the spaces that align columns, since their number varies with the values.
func tidy(text string) string {
	text = spaces.ReplaceAllString(strings.TrimSpace(text), " ")
	return strings.ReplaceAll(text, " \n", "\n")
}

// matches reports whether a run of the command went as the guide shows. A
// transcript shows no exit status, so only a step that shows no text requires success.
func (s step) matches(output string, succeeded bool) bool {
	if !succeeded && strings.Trim(s.shown, "…") == "" {
		return false
	}
	pattern := regexp.QuoteMeta(tidy(s.shown))
	pattern = strings.ReplaceAll(pattern, exampleDecision, `\w{26}`)
	pattern = ellipsis.ReplaceAllString(pattern, ".*")
	return regexp.MustCompile("(?s)^" + pattern + "\n?$").MatchString(tidy(output) + "\n")
}
