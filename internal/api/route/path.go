package route

import (
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"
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
	} else if escaped == "" {
		return t.routes, values
	}
	segment, _, _ := strings.Cut(escaped[1:], "/")
	name, after := unescape(segment), escaped[1+len(segment):]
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

// PathValue returns what a wildcard of the route's pattern matched.
func (r *Request) PathValue(name string) string {
	if i := slices.Index(r.route.wildcards, name); i >= 0 {
		return r.wildcards[i]
	}
	return ""
}

const (
	jobPrefix     = "/v1/job/"
	maxJobSlashes = 16
)

// match is find, except that it takes more segments for a job's ID until a route fits.
// The IDs of child jobs hold a slash, which clients do not always escape.
func (router *Router) match(escaped string) ([]*entry, []string) {
	for {
		routes, values := router.tree.find(escaped, nil)
		rest, isJob := strings.CutPrefix(escaped, jobPrefix)
		if routes != nil || !isJob {
			return routes, values
		}
		if slashes := strings.Count(rest, "/"); slashes == 0 || slashes > maxJobSlashes {
			return nil, nil
		}
		escaped = jobPrefix + strings.Replace(rest, "/", "%2F", 1)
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

func (router *Router) route(w http.ResponseWriter, r *http.Request) {
	if !strings.HasPrefix(r.URL.Path, "/") {
		router.reject(w, r, noRoute(r))
		return
	}
	if router.config.API.barsName(r.URL.Path) {
		router.reject(w, r, BadRequest("Invalid URL path: it holds a control character"))
		return
	}
	keepEscapedSlashes(r.URL)
	escaped := r.URL.EscapedPath()
	if routes, values := router.match(escaped); routes != nil {
		router.dispatch(w, r, routes, values)
	} else if meant := router.meant(r.Method, escaped); meant != "" {
		redirect(w, r, meant)
	} else {
		router.reject(w, r, noRoute(r))
	}
}

// barsName reports whether text holds a character that no name may. A job's ID may hold a newline.
func (api API) barsName(text string) bool {
	return strings.ContainsFunc(text, func(c rune) bool { return unicode.IsControl(c) && (c != '\n' || api != Nomad) })
}

// meant returns where to redirect a path that has no route, or "". It mends only what
// is no part of a name: the slashes after an agent's address and, for a read, the lack of
// the slash before an empty name. "DELETE /v1/kv?recurse" is not an order to delete all keys.
func (router *Router) meant(method, escaped string) string {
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
	return NotFound("Invalid URL path: Muster has no route %.200q", r.URL.Path)
}
