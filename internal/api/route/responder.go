package route

import (
	"net/http"
	"strconv"
	"time"

	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/lib/listener"
)

const (
	// minDigested is the shortest body that is worth leaving out for an agent that has it.
	minDigested = 1 << 10
	// A client has sendGrace, and a second for each sendRate bytes, to take a large reply.
	sendGrace = time.Minute
	sendRate  = 64 << 10
)

var headerJSON = []string{jsonType}

// A responder writes the reply to a request that this agent has answered or refused.
type responder struct{ *Request }

func (r responder) deliver(a *answer) {
	r.reportHidden(&a.guarded)
	if a.stream != nil {
		if err := a.stream(r.w); err != nil {
			r.router.config.Logger.Debug("stream ended early", "request", r.describe(), "error", err)
			panic(http.ErrAbortHandler)
		}
		return
	}
	if len(a.body.Bytes) > link.LargeReply {
		defer r.router.unsent.Hold(&a.body)()
	}
	body, err := r.forClient(a.status, &a.body)
	switch {
	case err != nil:
		r.fail(err)
		return
	case body == &a.body:
		r.send(a.status, a.contentType, r.bodyUnlessKnown(a))
	default:
		r.send(a.status, a.contentType, body.Bytes)
	}
	if a.reusable && cap(a.body.Bytes) <= link.LargeReply {
		a.body = link.Body{Bytes: a.body.Bytes} // without its other forms
		spareAnswers.Put(a)
	}
	r.reusable = r.route.Batched
}

// forClient returns the form of a whole body that the client gets: with its addresses translated, and compressed, where those apply.
func (r *Request) forClient(status int, body *link.Body) (_ *link.Body, err error) {
	if r.translates(status) {
		if body, err = r.translated(body); err != nil {
			return nil, err
		}
	}
	if r.mayCompress(status, len(body.Bytes)) {
		body = r.compressed(body)
	}
	return body, nil
}

// reportHidden records a shortened list, and tells a caller that has a token.
func (r responder) reportHidden(result *guard.Result) {
	if !result.HidRows() {
		return
	}
	if !r.Caller.Anonymous {
		r.w.Header().Set(r.router.dialect.FilteredHeader, "true")
		r.ExplainHidden(result)
		return
	}
	decision, missing := r.RecordHidden(result)
	if r.audit != nil {
		r.audit.noteHidden(decision, missing)
	}
}

// bodyUnlessKnown returns a's body, or nil if the agent that sent the request has it already.
func (r responder) bodyUnlessKnown(a *answer) []byte {
	if r.sender == nil || !r.route.Shared || len(a.body.Bytes) < minDigested || r.Header[link.DigestHeader] == nil {
		return a.body.Bytes
	}
	r.w.Header().Set(link.DigestHeader, a.bodyDigest())
	if r.Header.Get(link.DigestHeader) == a.bodyDigest() {
		return nil
	}
	return a.body.Bytes
}

func (r responder) send(status int, contentType string, body []byte) {
	header := r.w.Header()
	if contentType == jsonType {
		header["Content-Type"] = headerJSON
	} else if contentType != "" {
		header["Content-Type"] = []string{contentType}
	}
	r.setRightsIndex()
	if r.FromOtherDC() && r.Method != http.MethodGet && r.State != nil {
		// If the request has changed replicated data, the sender waits for its own copy to show that.
		if index := r.router.config.Federation.ReplicatedIndex(); index > r.State.Index {
			header.Set(link.ReplicatedIndexHeader, strconv.FormatUint(index, 10))
		}
	}
	r.headerValues[1] = strconv.Itoa(len(body))
	header["Content-Length"] = r.headerValues[1:]
	r.limitSendTime(len(body))
	r.w.WriteHeader(status)
	listener.CoalesceWrites(r.Context(), len(body), func() { _, _ = r.w.Write(body) }) // it fails only if the client has gone
}

// setRightsIndex tells the sending agent of the last change to tokens, roles or policies.
func (r responder) setRightsIndex() {
	if r.sender != nil && !r.sender.Batched { // the batch's own reply has it
		index := r.router.config.Server.Store().Snapshot().IndexOf(rightsTopic)
		r.w.Header().Set(link.RightsHeader, strconv.FormatUint(index, 10))
	}
}

// limitSendTime gives up on a client that does not take a large reply.
func (r responder) limitSendTime(bytes int) {
	if bytes > link.LargeReply {
		deadline := time.Now().Add(sendGrace + time.Duration(bytes/sendRate)*time.Second)
		_ = http.NewResponseController(r.w).SetWriteDeadline(deadline)
	}
}
