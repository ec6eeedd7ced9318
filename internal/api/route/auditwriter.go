package route

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"net"
	"net/http"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
)

// An auditWriter is the ResponseWriter of an audited request. It collects what is learnt
// on the way, and gives that to the Auditor when the status is written.
type auditWriter struct {
	http.ResponseWriter
	router  *Router
	request *http.Request
	sender  *link.Sender // or nil
	served  *Request     // nil until a route is found

	event    AuditEvent
	finished bool // after which nothing changes, so a stream's goroutines may call Identify
}

// routeAudited is route for a request that this agent's audit log wants, or the sender's.
func (router *Router) routeAudited(w http.ResponseWriter, r *http.Request, sender *link.Sender) {
	audit := &auditWriter{ResponseWriter: w, router: router, request: r, sender: sender}
	defer audit.finish(0) // after a panic
	router.route(audit, r, sender)
	audit.finish(http.StatusOK) // if nothing was written
}

// finish completes the event. Only its first call counts.
func (w *auditWriter) finish(status int) {
	if w.finished {
		return
	}
	w.finished = true
	header := w.Header()
	if w.sender != nil && w.sender.WantsCaller {
		token, _ := json.Marshal(w.event.AuditedToken) // strings and booleans
		header.Set(link.CallerHeader, string(token))
	}
	auditor := w.router.config.Auditor
	fromNode := w.sender != nil && w.served != nil && w.served.route.For != Users
	if auditor == nil || fromNode {
		return
	}
	event := w.event
	event.API = w.router.config.API
	event.Method = w.request.Method
	event.Remote = w.request.RemoteAddr
	event.Status = status
	if w.served == nil {
		event.Path = w.router.knownPart(w.request.URL.Path)
	} else {
		event.Path = auditPath(w.served)
		event.Flag = w.served.route.flag
	}
	if w.served != nil && w.router.dialect.HasNamespaces {
		event.Namespace = w.served.Namespace()
	}
	if w.sender != nil {
		event.Via = w.sender.Agent
	}
	// The headers tell of a decision whichever agent made it.
	event.Decision = cmp.Or(header.Get(wire.DecisionHeader), event.Decision)
	event.Missing = cmp.Or(header.Get(wire.MissingHeader), event.Missing)
	event.Filtered = event.Filtered || header.Get(w.router.dialect.FilteredHeader) != ""
	hindered := event.Decision != "" || event.Filtered || event.Unknown || status == http.StatusForbidden
	if w.served != nil && !hindered && isOwnPolling(w.served) {
		return
	}
	auditor.Audit(event)
}

// noteCaller takes the result of looking up the token.
func (w *auditWriter) noteCaller(c guard.Caller, err error) {
	if w.finished {
		return
	}
	if unknown, ok := errors.AsType[*guard.UnknownTokenError](err); ok {
		// A token that was deleted during a blocking query keeps its accessor.
		w.event.AuditedToken = AuditedToken{Accessor: cmp.Or(unknown.Accessor, w.event.Accessor), Slot: unknown.Slot, Unknown: true}
	} else if err == nil {
		w.event.AuditedToken = AuditedToken{Accessor: c.Accessor, Slot: c.Slot, Anonymous: c.Anonymous}
	}
}

// noteHidden takes the one decision that no header shows: a list shortened for the anonymous token.
func (w *auditWriter) noteHidden(decision string, missing []acl.Permission) {
	if w.finished {
		return
	}
	w.event.Decision = decision
	w.event.Missing = guard.List(missing)
	w.event.Filtered = true
}

// takeCallerHeader reads whose token a server found the request to have, and keeps that from the client.
func (w *auditWriter) takeCallerHeader() {
	var token AuditedToken
	if json.Unmarshal([]byte(w.Header().Get(link.CallerHeader)), &token) == nil {
		w.event.AuditedToken = token
	}
	w.Header().Del(link.CallerHeader)
}

func (w *auditWriter) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.finish(status)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *auditWriter) Write(p []byte) (int, error) {
	w.finish(http.StatusOK)
	return w.ResponseWriter.Write(p)
}

// FlushError, Hijack and Unwrap are for http.ResponseController.
func (w *auditWriter) FlushError() error {
	w.finish(http.StatusOK)
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *auditWriter) Flush() { _ = w.FlushError() }

func (w *auditWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.finish(http.StatusSwitchingProtocols) // a proxy writes that on the bare connection
	}
	return conn, buffered, err
}

func (w *auditWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
