// Package ui serves the web console: static files that call the public API with their user's token.
package ui

import (
	"embed"
	"encoding/json"
	"io/fs"
	"maps"
	"net/http"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/wire"
)

const (
	root         = "/ui/"
	assetsPath   = root + "assets/"
	aboutPath    = root + "about.json"
	terminalPath = assetsPath + "terminal/frame.html"
)

// With Trusted Types and no policy, the browser itself refuses to turn a string into markup.
const basePolicy = "default-src 'none'; script-src 'self'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'; "

const contentPolicy = basePolicy + "style-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'; frame-ancestors 'none'"

// xterm.js writes inline styles, so it has a frame of its own. That page can make no request but for the agent's scripts and styles.
const terminalPolicy = basePolicy + "style-src 'self' 'unsafe-inline'; frame-ancestors 'self'"

var pageHeaders = http.Header{
	"Content-Security-Policy":      {contentPolicy},
	"X-Content-Type-Options":       {"nosniff"},
	"Referrer-Policy":              {"same-origin"}, // with none, browsers send "Origin: null" on the console's own writes
	"Cross-Origin-Opener-Policy":   {"same-origin"},
	"Cross-Origin-Resource-Policy": {"same-origin"},
	"Cache-Control":                {"no-cache"},
}

//go:embed index.html assets
var files embed.FS

// A Console is the pages on one API's port.
type Console struct {
	API     wire.API
	Next    http.Handler // that API
	Headers http.Header  // the operator's, which cannot weaken the console's own
	Bridge  *Bridge      // nil unless the agent serves both APIs
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r = withWebsocketToken(w, r)
	path := r.URL.Path
	switch {
	case path == "/ui", path == "/" && strings.Contains(r.Header.Get("Accept"), "text/html"):
		redirect(w, "ui/")
	case !strings.HasPrefix(path, root):
		c.Next.ServeHTTP(w, r)
	case strings.HasPrefix(path, bridgePath+"/") && c.Bridge != nil:
		c.Bridge.ServeHTTP(w, r)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "The console's files can only be read", http.StatusMethodNotAllowed)
	default:
		maps.Copy(w.Header(), c.Headers)
		maps.Copy(w.Header(), pageHeaders)
		if path == terminalPath {
			w.Header().Set("Content-Security-Policy", terminalPolicy)
		}
		c.servePage(w, r)
	}
}

func (c *Console) servePage(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, root)
	switch {
	case name == "":
		http.ServeFileFS(w, r, files, "index.html")
	case r.URL.Path == aboutPath:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(c.about()) // it fails only if the client has gone
	case strings.HasPrefix(r.URL.Path, assetsPath):
		if info, err := fs.Stat(files, name); err != nil || info.IsDir() {
			http.NotFound(w, r)
			return
		}
		http.ServeFileFS(w, r, files, name)
	default:
		redirectToFragment(w, r)
	}
}

// about is what the pages must know before their first request. Anyone may read it.
type about struct {
	Home        string // the API of this port: "consul" or "nomad"
	Bridged     bool
	Permissions []permission
}

type permission struct {
	Name  acl.Permission
	Named bool // rules grant it by name
}

func (c *Console) about() about {
	a := about{Home: "consul", Bridged: c.Bridge != nil}
	if c.API == wire.Nomad {
		a.Home = "nomad"
	}
	for _, resource := range acl.Resources() {
		for _, name := range resource.Permissions() {
			a.Permissions = append(a.Permissions, permission{name, resource.Named()})
		}
	}
	return a
}
