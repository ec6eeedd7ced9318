package route

import (
	"net/http"
	"path"
	"strings"
)

// An Auditor keeps an audit log.
type Auditor interface {
	// Audit takes one request, once its status is decided. It must not block.
	Audit(Access)
}

// An Access is a request and its outcome, with no secret in it. The client chose
// Method, Path and Namespace, and they may be of any length.
type Access struct {
	API       API
	Method    string
	Path      string
	Namespace string // on the Nomad API
	Remote    string
	Via       string // the agent that sent it, if one did
	Identity
	Status   int // 0 if the reply broke off before it had one
	Decision string
	Missing  string
	Filtered bool
}

// An Identity is what became known of a request's token.
type Identity struct {
	Accessor  string `json:"accessor,omitempty"`
	Slot      string `json:"slot,omitempty"`
	Anonymous bool   `json:"anonymous,omitempty"`
	Unknown   bool   `json:"unknown_token,omitempty"`
}

// TurnedAway audits a request that was answered before it reached the router.
func (router *Router) TurnedAway(r *http.Request, status int) {
	if auditor := router.config.Auditor; auditor != nil {
		auditor.Audit(Access{API: router.config.API, Method: r.Method, Path: router.knownPart(r.URL.Path), Remote: r.RemoteAddr, Status: status})
	}
}

// secretPaths begin the patterns whose wildcards are kept out of the audit log.
// Under /acl/ they hold tokens, by design or by mistake. A query's ID runs it
// with the token that it stores, and a session's ID releases its locks.
var secretPaths = []string{"/v1/acl/", "/v1/muster/acl/", "/v1/query/", "/v1/session/info/", "/v1/session/renew/", "/v1/session/destroy/"}

// auditPath is unlike describe in that it never takes the sending agent's word for what was asked.
func (r *Request) auditPath() string {
	shown := r.URL.Path
	for _, prefix := range secretPaths {
		if strings.HasPrefix(r.route.path, prefix) {
			shown = r.route.path
		}
	}
	if r.route.flag != "" {
		shown += "?" + r.route.flag
	}
	return shown
}

// knownPart returns as much of a path as some pattern spells out. Without a
// route, nothing says whether the rest is a secret.
func (router *Router) knownPart(asked string) string {
	asked = path.Clean("/" + asked)
	if router.paths[asked] {
		return asked
	}
	known := 1
	for pattern := range router.paths {
		for i := 0; i < min(len(pattern), len(asked)) && pattern[i] == asked[i]; i++ {
			if asked[i] == '/' {
				known = max(known, i+1)
			}
		}
	}
	return asked[:known] + "{...}"
}

// identifyForAudit looks up the token of a public route, such as logout, before
// its handler can delete it. Only the leader does, which need wait for nobody.
func (r *Request) identifyForAudit() {
	if rt := r.route; !rt.Node && !rt.Local && !rt.AnyServer && r.Secret() != "" && r.router.config.Server.Leading() {
		_ = r.Identify() // the trail has taken note, and the route needs no token
		r.Caller = Caller{}
	}
}
