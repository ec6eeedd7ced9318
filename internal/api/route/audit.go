package route

import (
	"net/http"
	"path"

	"muster/internal/api/guard"
	"muster/internal/api/wire"
)

// An Auditor keeps an audit log.
type Auditor interface {
	// Audit takes one request, once its status is decided. It must not block.
	Audit(AuditEvent)
}

// An AuditEvent is a request and its outcome, with no secret in it. The client chose
// Method, Path and Namespace, and they may be of any length.
type AuditEvent struct {
	API       wire.API
	Method    string
	Path      string
	Flag      string // of the route's pattern, such as "recurse"
	Namespace string // on the Nomad API
	Remote    string
	Via       string // the agent that sent it, if one did
	AuditedToken
	Status   int // 0 if the reply broke off before it had one
	Decision string
	Missing  string
	Filtered bool
}

// An AuditedToken is what became known of a request's token.
type AuditedToken struct {
	Accessor  string `json:"accessor,omitempty"`
	Slot      string `json:"slot,omitempty"`
	Anonymous bool   `json:"anonymous,omitempty"`
	Unknown   bool   `json:"unknown_token,omitempty"`
}

// AuditRejected audits a request that was answered before it reached the router.
func (router *Router) AuditRejected(r *http.Request, status int) {
	if auditor := router.config.Auditor; auditor != nil {
		auditor.Audit(AuditEvent{API: router.config.API, Method: r.Method, Path: router.knownPart(r.URL.Path), Remote: r.RemoteAddr, Status: status})
	}
}

// auditPath is unlike describe in that it never takes the sending agent's word for what was asked.
func auditPath(r *Request) string {
	if wire.HoldsSecrets(r.route.path) {
		return r.route.path
	}
	return r.URL.Path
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
func identifyForAudit(r *Request) {
	if r.audit == nil || r.route.For != Users || !r.route.Runs.needsState() || r.Secret() == "" || !r.router.config.Server.Leading() {
		return
	}
	_ = r.Identify() // the audit log has the outcome, and the route needs no token
	r.Caller = guard.Caller{}
}
