package migrate

import (
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// pageSize is how many keys one request should read. The source builds each reply in its memory.
const pageSize = 2000

// A page is the keys that start with prefix or, if exact, that one key.
type page struct {
	prefix string
	exact  bool
	size   int
}

// paginate covers names, which are sorted and start with prefix, with pages that do not overlap.
// Consul reads keys only by prefix, so a page is larger than limit where no longer prefix fits in a URL.
func paginate(prefix string, names []string, limit int) (pages []page) {
	whole := []page{{prefix: prefix, size: len(names)}}
	if len(names) <= limit || names[0] == "" {
		return whole
	}
	if names[0] == prefix {
		pages = []page{{prefix: prefix, exact: true, size: 1}}
		names = names[1:]
	}
	for len(names) > 0 {
		_, width := utf8.DecodeRuneInString(names[0][len(prefix):])
		stem := names[0][:len(prefix)+width]
		end := slices.IndexFunc(names, func(name string) bool { return !strings.HasPrefix(name, stem) })
		if end < 0 {
			end = len(names)
		}
		shared := names[0]
		for !strings.HasPrefix(names[end-1], shared) || !fitsInPath(shared) {
			shared = shared[:len(shared)-1]
			if len(shared) < len(stem) {
				return whole
			}
		}
		pages = append(pages, paginate(shared, names[:end], limit)...)
		names = names[end:]
	}
	return pages
}

// fitsInPath reports whether a server takes name, at the end of a URL's path, for what it is.
func fitsInPath(name string) bool {
	const maxLength = 2048
	odd := func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }
	return len(name) <= maxLength && name != "/" && !strings.ContainsFunc(name, odd) && strings.TrimSpace(name) == name &&
		path.Clean("/"+name) == "/"+strings.TrimSuffix(name, "/")
}
