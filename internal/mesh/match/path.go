package match

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"muster/internal/lib/pattern"
)

const (
	// MaxPath is the longest path, in bytes, that a proxy takes.
	MaxPath     = 8 << 10
	maxReadings = 64
)

const (
	unreserved = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"
	// harmless are the other characters that a path may hold, and that no server takes for a separator.
	harmless = "!$&'()*+,=:@[]"
)

// A charSet says of each byte whether it is in the set.
type charSet [256]bool

func newCharSet(chars string) (set charSet) {
	for i := range len(chars) {
		set[chars[i]] = true
	}
	return set
}

var (
	neverEscaped = newCharSet(unreserved)
	comparedBare = newCharSet(unreserved + harmless)
	allowedBare  = newCharSet(unreserved + harmless + "/;")
)

// respell unescapes the characters in bare, escapes those that a path may not hold, and writes escapes in upper case.
func respell(path string, bare *charSet) string {
	first := 0
	for first < len(path) && allowedBare[path[first]] {
		first++
	}
	if first == len(path) {
		return path
	}
	out := []byte(path[:first])
	for i := first; i < len(path); i++ {
		c := path[i]
		keep := allowedBare[c]
		if c == '%' && i+2 < len(path) {
			if code, err := strconv.ParseUint(path[i+1:i+3], 16, 8); err == nil {
				c = byte(code)
				keep = bare[c]
				i += 2
			}
		}
		if keep {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, "%%%02X", c)
		}
	}
	return string(out)
}

// Normalize returns an escaped path in the normal form of RFC 3986, with a slash for each backslash.
func Normalize(path string) string {
	return RemoveDots(respell(strings.ReplaceAll(path, `\`, "/"), &neverEscaped))
}

// Canonical returns the spelling in which paths and patterns are compared.
func Canonical(path string) string { return respell(path, &comparedBare) }

// RemoveDots resolves the segments . and .. of an absolute path. Unlike path.Clean, it keeps empty segments.
func RemoveDots(path string) string {
	if !strings.Contains(path, "/.") {
		return path
	}
	var kept []string
	segments := strings.Split(path[1:], "/")
	for i, segment := range segments {
		if segment != "." && segment != ".." {
			kept = append(kept, segment)
			continue
		}
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/")
}

// HasDots reports whether a path has a segment . or .. in any spelling.
func HasDots(path string) bool {
	path = Canonical("/" + path)
	return RemoveDots(path) != path
}

// MergeSlashes makes one slash of each run of slashes.
func MergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

var escapedSlashes = strings.NewReplacer("%2F", "/", "%2f", "/", "%5C", "/", "%5c", "/")

// UnescapeSlashes makes a slash of each escaped slash or backslash.
func UnescapeSlashes(path string) string { return escapedSlashes.Replace(path) }

var parameters = pattern.New(`(;|%3B)[^/]*`)

// dropParameters removes what follows a semicolon in each segment, as servlet containers do.
func dropParameters(path string) string { return parameters().ReplaceAllString(path, "") }

// unescapeAgain is what a server does that unescapes a path twice.
func unescapeAgain(path string) string { return Canonical(strings.ReplaceAll(path, "%25", "%")) }

// ErrAmbiguous is for a path that has too many readings to check, or that holds a NUL in one.
var ErrAmbiguous = errors.New("the path can be read in too many ways")

// Readings returns the paths that servers are known to take an escaped path for, in canonical form. The first is the plain one.
// With keepSlashes, an escaped slash is never read as a slash.
func Readings(path string, keepSlashes bool) ([]string, error) {
	all := []string{Canonical(path)}
	if !strings.ContainsAny(all[0], "%;") && !strings.Contains(all[0], "//") && !strings.Contains(all[0], "/.") {
		return all, nil
	}
	steps := []func(string) string{RemoveDots, MergeSlashes, dropParameters, unescapeAgain}
	if !keepSlashes {
		steps = append(steps, UnescapeSlashes)
	}
	for i := 0; i < len(all); i++ {
		if len(all) > maxReadings || strings.Contains(all[i], "%00") {
			return nil, ErrAmbiguous
		}
		for _, step := range steps {
			if next := step(all[i]); !slices.Contains(all, next) {
				all = append(all, next)
			}
		}
	}
	return all, nil
}

// trimEnd removes what some servers ignore at the end of a path: slashes, dots and spaces.
func trimEnd(path string) string {
	for {
		shorter := strings.TrimSuffix(strings.TrimRight(path, "/."), "%20")
		if shorter == path {
			return path
		}
		path = shorter
	}
}
