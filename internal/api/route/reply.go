package route

import (
	"encoding/json"
	"io"
	"net/http"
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
