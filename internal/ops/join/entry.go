package join

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"muster/internal/lib/pattern"
)

const maxEntry = 16 << 10 // session tokens run to a few kilobytes

// parse reads "exec=PROGRAM ARG..." or "provider=aws KEY=VALUE...". Its errors
// quote no value, since any may be a misplaced credential.
func parse(entry string) (source, error) {
	if len(entry) > maxEntry {
		return nil, fmt.Errorf("an entry is %d bytes long, limit %d", len(entry), maxEntry)
	}
	entry = strings.TrimSpace(entry)
	if line, ok := strings.CutPrefix(entry, "exec="); ok {
		return parseProgram(line)
	}
	values := map[string]string{}
	for entry != "" {
		match := keyPrefix().FindStringSubmatch(entry)
		if match == nil {
			return nil, fmt.Errorf("part %d of a provider entry is not KEY=VALUE; put a value with spaces in double quotes", len(values)+1)
		}
		key := strings.ToLower(match[1])
		if _, repeated := values[key]; repeated {
			return nil, fmt.Errorf("a provider entry gives %q twice", key)
		}
		var err error
		values[key], entry, err = cutWord(entry[len(match[0]):])
		if err != nil {
			return nil, fmt.Errorf("the value of %q %w", key, err)
		}
	}
	if !strings.EqualFold(values["provider"], "aws") {
		return nil, errors.New("the only provider is aws; reach others with exec=")
	}
	delete(values, "provider")
	return parseEC2(values)
}

var keyPrefix = pattern.New(`^([A-Za-z_]{1,32})=`)

// cutWord splits off what comes before the first space, or a Go string in double quotes.
func cutWord(text string) (word, rest string, err error) {
	if !strings.HasPrefix(text, `"`) {
		if end := strings.IndexFunc(text, unicode.IsSpace); end >= 0 {
			return text[:end], strings.TrimSpace(text[end:]), nil
		}
		return text, "", nil
	}
	quoted, err := strconv.QuotedPrefix(text)
	rest = strings.TrimLeftFunc(text[len(quoted):], unicode.IsSpace)
	if err != nil || rest != "" && rest == text[len(quoted):] {
		return "", "", errors.New("is not properly quoted")
	}
	word, err = strconv.Unquote(quoted)
	return word, rest, err
}
