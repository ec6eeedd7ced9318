package taskenv

import (
	"regexp"
	"strings"
)

var reference = regexp.MustCompile(`\$?\$\{(?:env\["([^"]+)"\]|([a-zA-Z0-9_.\-]+))?\}?`)

// Expand fills in each ${name} that is known, and leaves the others for a shell.
// What it fills in is not expanded again.
func (e Env) Expand(text string) string { return e.expand(text, false) }

func (e Env) expand(text string, escapes bool) string {
	if !strings.Contains(text, "${") {
		return text
	}
	return reference.ReplaceAllStringFunc(text, func(match string) string {
		if escapes && strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		parts := reference.FindStringSubmatch(match)
		if value, ok := e.Lookup(parts[1] + parts[2]); ok && strings.HasSuffix(match, "}") {
			return match[:strings.Index(match, "${")] + value
		}
		return match
	})
}

// ExpandAll returns each of texts expanded, and never nil.
func (e Env) ExpandAll(texts []string) []string {
	expanded := make([]string, len(texts))
	for i, text := range texts {
		expanded[i] = e.Expand(text)
	}
	return expanded
}

// ExpandConfig returns a copy of a driver's config with its texts expanded. There, $${ stands for ${.
func (e Env) ExpandConfig(config map[string]any) map[string]any {
	expanded := make(map[string]any, len(config))
	for key, value := range config {
		expanded[key] = e.expandValue(value)
	}
	return expanded
}

func (e Env) expandValue(value any) any {
	switch value := value.(type) {
	case string:
		return e.expand(value, true)
	case map[string]any:
		return e.ExpandConfig(value)
	case []any:
		expanded := make([]any, len(value))
		for i, item := range value {
			expanded[i] = e.expandValue(item)
		}
		return expanded
	}
	return value
}
