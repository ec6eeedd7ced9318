package route

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"net"
	"net/http"

	"muster/internal/acl"
)

// A trail is the ResponseWriter of an audited request. It gathers what is learnt
// on the way, and hands that over when the status is decided.
type trail struct {
	http.ResponseWriter
	router  *Router
	request *http.Request
	origin  *origin
	asked   bool     // the sending agent wants the Identity for its own log
	served  *Request // nil until a route is found

	access  Access
	decided bool // after which nothing changes, so a stream's goroutines may call Identify
}

func (router *Router) follow(t *trail) {
	defer t.decide(0) // a panic
	router.route(t, t.request)
	t.decide(http.StatusOK) // nothing was written
}

func (t *trail) decide(status int) {
	if t.decided {
		return
	}
	t.decided = true
	header, a := t.Header(), &t.access
	if t.asked {
		told, _ := json.Marshal(a.Identity) // strings and booleans
		header.Set(callerHeader, string(told))
	}
	auditor := t.router.config.Auditor
	if auditor == nil || t.origin != nil && t.served != nil && t.served.route.Node {
		return
	}
	a.API, a.Method, a.Remote, a.Status = t.router.config.API, t.request.Method, t.request.RemoteAddr, status
	if t.served == nil {
		a.Path = t.router.knownPart(t.request.URL.Path)
	} else if a.Path = t.served.auditPath(); a.API == Nomad {
		a.Namespace = t.served.Namespace()
	}
	if t.origin != nil {
		a.Via = t.origin.agent
	}
	// The headers tell of a decision whichever agent made it.
	a.Decision, a.Missing = cmp.Or(header.Get(DecisionHeader), a.Decision), cmp.Or(header.Get(MissingHeader), a.Missing)
	a.Filtered = a.Filtered || header.Get(dialects[a.API].filtered) != ""
	auditor.Audit(*a)
}

// identified notes the result of looking up the token.
func (t *trail) identified(c *Caller, err error) {
	if t.decided {
		return
	}
	if unknown, ok := errors.AsType[*UnknownTokenError](err); ok {
		// A token that was deleted during a blocking query keeps its accessor.
		t.access.Identity = Identity{Accessor: cmp.Or(unknown.Accessor, t.access.Accessor), Slot: unknown.Slot, Unknown: true}
	} else if err == nil {
		t.access.Identity, c.trail = Identity{Accessor: c.Accessor, Slot: c.Slot, Anonymous: c.Anonymous}, t
	}
}

// askForCaller has the server that gets onward say whose token it carries.
func (r *Request) askForCaller(onward *http.Request) {
	if r.trail != nil {
		onward.Header.Set(callerHeader, "?")
	}
}

// hearCaller takes the server's answer out of the reply.
func (t *trail) hearCaller() {
	var told Identity
	if json.Unmarshal([]byte(t.Header().Get(callerHeader)), &told) == nil {
		t.access.Identity = told
	}
	t.Header().Del(callerHeader)
}

// A trailRecorder tells a trail of the decision that no header shows: a list shortened for the anonymous token.
type trailRecorder struct{ Recorder }

func (rec trailRecorder) Record(d Denial) string {
	t := d.Caller.trail
	d.Caller.trail = nil // the record outlives the request
	id := rec.Recorder.Record(d)
	if t != nil && !t.decided && d.Effect == Filtered && d.Caller.Anonymous {
		var missing []acl.Permission
		for _, need := range d.Needs {
			missing = append(missing, need.Permission)
		}
		t.access.Decision, t.access.Missing, t.access.Filtered = id, spell(missing), true
	}
	return id
}

func (t *trail) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		t.decide(status)
	}
	t.ResponseWriter.WriteHeader(status)
}

func (t *trail) Write(p []byte) (int, error) {
	t.decide(http.StatusOK)
	return t.ResponseWriter.Write(p)
}

// FlushError, Hijack and Unwrap are for http.ResponseController.
func (t *trail) FlushError() error {
	t.decide(http.StatusOK)
	return http.NewResponseController(t.ResponseWriter).Flush()
}

func (t *trail) Flush() { _ = t.FlushError() }

func (t *trail) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(t.ResponseWriter).Hijack()
	if err == nil {
		t.decide(http.StatusSwitchingProtocols) // a proxy writes that on the bare connection
	}
	return conn, buffered, err
}

func (t *trail) Unwrap() http.ResponseWriter { return t.ResponseWriter }
