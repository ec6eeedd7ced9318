package route

import (
	"net/http"
	"net/url"
	"path"
	"strings"

	"muster/internal/api/wire"
)

// A pathTree finds the routes of a path. It takes the place of http.ServeMux, which tidies
// a path and redirects, so that a request for "a//b" or "a/.." would reach another name.
type pathTree struct {
	literals map[string]*pathTree
	wildcard *pathTree // for {name}, which is any one segment but an empty one
	rest     []*entry  // the routes that end in {name...} here
	routes   []*entry  // the routes that end here
}

func (t *pathTree) add(e *entry) {
	for segment := range strings.SplitSeq(strings.TrimSuffix(e.path[1:], "{$}"), "/") {
		name, isWildcard := wildcard(segment)
		if isWildcard {
			e.wildcards = append(e.wildcards, name)
		}
		switch {
		case strings.HasSuffix(segment, "...}"):
			t.rest = append(t.rest, e)
			return
		case isWildcard:
			if t.wildcard == nil {
				t.wildcard = new(pathTree)
			}
			t = t.wildcard
		default:
			if t.literals == nil {
				t.literals = map[string]*pathTree{}
			}
			if t.literals[segment] == nil {
				t.literals[segment] = new(pathTree)
			}
			t = t.literals[segment]
		}
	}
	t.routes = append(t.routes, e)
}

// find returns the routes of an escaped path, and values with those of its wildcards
// added. At each segment a literal comes before a wildcard.
func (t *pathTree) find(escaped string, values []string) ([]*entry, []string) {
	if t == nil {
		return nil, nil
	}
	if escaped == "" {
		return t.routes, values
	}
	segment, _, _ := strings.Cut(escaped[1:], "/")
	name := unescape(segment)
	after := escaped[1+len(segment):]
	if routes, all := t.literals[name].find(after, values); routes != nil {
		return routes, all
	}
	if name != "" && t.wildcard != nil {
		if routes, all := t.wildcard.find(after, append(values, name)); routes != nil {
			return routes, all
		}
	}
	if t.rest == nil {
		return nil, nil
	}
	return t.rest, append(values, unescape(escaped[1:]))
}

// unescape is for part of a path that net/url has accepted.
func unescape(escaped string) string {
	text, _ := url.PathUnescape(escaped)
	return text
}

const maxSlashesInID = 16

// match is find, except that after the dialect's SlashedIDPrefix it takes more segments for the ID until a route fits.
func (router *Router) match(escaped string) ([]*entry, []string) {
	prefix := router.dialect.SlashedIDPrefix
	for {
		routes, values := router.tree.find(escaped, nil)
		rest, found := strings.CutPrefix(escaped, prefix)
		if routes != nil || prefix == "" || !found {
			return routes, values
		}
		if slashes := strings.Count(rest, "/"); slashes == 0 || slashes > maxSlashesInID {
			return nil, nil
		}
		escaped = prefix + strings.Replace(rest, "/", "%2F", 1)
	}
}

// keepEscapedSlashes mends a path that is only partly escaped, such as "é%2Fx".
// EscapedPath would escape it afresh from its text, where %2F has become a separator.
func keepEscapedSlashes(u *url.URL) {
	if u.RawPath == "" || u.RawPath == u.EscapedPath() || unescape(u.RawPath) != u.Path {
		return
	}
	segments := strings.Split(u.RawPath, "/")
	for i, segment := range segments {
		segments[i] = url.PathEscape(unescape(segment))
	}
	u.RawPath = strings.Join(segments, "/")
}

// redirectFor returns where to redirect a path that has no route, or "". It mends only what
// is no part of a name: the slashes after an agent's address and, for a read, the lack of
// the slash before an empty name. "DELETE /v1/kv?recurse" is not an order to delete all keys.
func (router *Router) redirectFor(method, escaped string) string {
	meant := "/" + strings.TrimLeft(escaped, "/")
	if text := strings.TrimSuffix(unescape(meant), "/"); text != "" && path.Clean(text) != text {
		return "" // a client tidies the address that it is sent to
	}
	if routes, _ := router.match(meant); routes != nil {
		return meant
	}
	if routes, _ := router.tree.find(meant+"/", nil); routes != nil && method == http.MethodGet {
		return meant + "/"
	}
	return ""
}

func redirect(w http.ResponseWriter, r *http.Request, location string) {
	if r.URL.RawQuery != "" {
		location += "?" + r.URL.RawQuery
	}
	// After a 301 clients repeat any request as a GET, which would lose a write.
	status := http.StatusPermanentRedirect
	if r.Method == http.MethodGet {
		status = http.StatusMovedPermanently
	}
	w.Header().Set("Location", location)
	w.WriteHeader(status)
}

func noRoute(r *http.Request) error {
	return wire.NotFound("Invalid URL path: Muster has no route %.200q", r.URL.Path)
}
