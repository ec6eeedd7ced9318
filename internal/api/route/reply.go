package route

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"

	"muster/internal/lib/listener"
	"muster/internal/store"
)

const (
	plainText = "text/plain; charset=utf-8"
	jsonType  = "application/json"
)

// A Reply is a handler's result with a status or content type of its own.
type Reply struct {
	Status      int    // 200 if zero
	JSON        any    // the body, unless ContentType is set
	ContentType string // of Body
	Body        []byte
}

// Text is a plain-text Reply.
func Text(status int, text string) Reply {
	return Reply{Status: status, ContentType: plainText, Body: []byte(text)}
}

// An Appender is a handler's result that can append its own JSON, just as json.Marshal gives it.
// A handler that returns one must keep no hold of its Request, which is used again.
type Appender interface{ AppendJSON([]byte) []byte }

// scratch holds answers whose bodies Appenders have written, and that have been sent.
var scratch = sync.Pool{New: func() any { return new(answer) }}

// Null is the JSON null, as a handler's result.
var Null = json.RawMessage("null")

// A Stream is a handler's result that writes the reply itself. An error breaks
// the connection, so that the client cannot take a part for the whole.
type Stream func(w http.ResponseWriter) error

// Flushing returns a writer that sends each write to the client at once.
func Flushing(w http.ResponseWriter) io.Writer { return flushing{w} }

type flushing struct{ w http.ResponseWriter }

func (f flushing) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	if err == nil {
		err = http.NewResponseController(f.w).Flush()
	}
	return n, err
}

// An answer is an encoded result, with what ACLs had to do with it.
type answer struct {
	status      int
	contentType string
	body        []byte
	stream      Stream
	features    []store.Feature // that a client agent must know to act on the body
	view

	reusable  bool
	readers   atomic.Int32 // that a large body is being sent to
	digesting sync.Once
	digest    string
}

// evaluate runs the handler.
func (r *Request) evaluate() (*answer, error) {
	result, err := r.route.Handle(r)
	if absent, ok := errors.AsType[*Error](err); ok && absent.Status == http.StatusNotFound && r.route.Watch != nil {
		result, err = Text(absent.Status, absent.Message), nil
	} else if err == nil && !r.route.unguarded() && len(r.route.Filters) == 0 && !r.view.checked {
		err = errUnguarded
	}
	if err != nil {
		return nil, err
	}
	a, err := r.encode(result)
	if err == nil {
		err = r.checkFiltered(a)
	}
	if err != nil {
		return nil, err
	}
	return a, nil
}

// encode turns a handler's result into an answer.
func (r *Request) encode(result any) (_ *answer, err error) {
	pretty := r.router.config.Pretty || r.Query.Has("pretty")
	if appender, ok := result.(Appender); ok && !pretty && !r.route.Shared {
		a := scratch.Get().(*answer)
		a.status, a.contentType, a.body, a.view, a.reusable = http.StatusOK, jsonType, appender.AppendJSON(a.body[:0]), r.view, true
		return a, nil
	}
	a := &answer{status: http.StatusOK, view: r.view}
	switch reply := result.(type) {
	case nil:
		return a, nil
	case Stream:
		a.stream = reply
		return a, nil
	case Reply:
		if reply.Status != 0 {
			a.status = reply.Status
		}
		if a.contentType, a.body = reply.ContentType, reply.Body; a.contentType != "" {
			return a, nil
		}
		result = reply.JSON
	}
	a.contentType, a.features = jsonType, clientFeatures(result)
	if pretty {
		a.body, err = json.MarshalIndent(result, "", "    ")
		a.body = append(a.body, '\n')
	} else {
		a.body, err = json.Marshal(result)
	}
	if err != nil {
		return nil, fmt.Errorf("encode the reply: %w", err)
	}
	return a, nil
}

func (r *Request) deliver(a *answer) {
	r.reportHidden(&a.view)
	if a.stream == nil {
		if len(a.body) > largeReply {
			defer r.router.gate.hold(a)()
		}
		r.send(a.status, a.contentType, r.bodyFor(a))
		if a.reusable && cap(a.body) <= largeReply {
			scratch.Put(a)
			r.reusable = r.trail == nil
		}
	} else if err := a.stream(r.w); err != nil {
		r.router.config.Logger.Debug("stream ended early", "request", r.describe(), "error", err)
		panic(http.ErrAbortHandler)
	}
}

func (r *Request) tellRights() {
	if r.origin != nil {
		r.w.Header().Set(rightsHeader, strconv.FormatUint(r.router.config.Server.Store().Snapshot().IndexOf(rightsTopic), 10))
	}
}

func (r *Request) send(status int, contentType string, body []byte) {
	header := r.w.Header()
	if contentType == jsonType {
		header["Content-Type"] = headerJSON
	} else if contentType != "" {
		header["Content-Type"] = []string{contentType}
	}
	if r.tellRights(); r.Abroad() && r.Method != http.MethodGet && r.wroteShared() {
		header.Set(markHeader, strconv.FormatUint(r.router.config.Federation.Mark(), 10))
	}
	r.values[1] = strconv.Itoa(len(body))
	header["Content-Length"] = r.values[1:]
	r.limitSending(len(body))
	r.w.WriteHeader(status)
	listener.Gather(r.Context(), len(body), func() { _, _ = r.w.Write(body) }) // a client that has gone needs no telling
}
