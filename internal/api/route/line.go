package route

import (
	"context"
	"io"
	"math"
	"net"
	"net/http"
)

// Endless is the MaxBody of a route that answers with a Line.
const Endless = math.MaxInt64

// Line answers Link.Open: the two bodies of the request carry conn's bytes, in
// both directions, until either side closes. It closes conn.
func (r *Request) Line(conn net.Conn) Stream {
	return func(w http.ResponseWriter) error {
		defer conn.Close()
		defer context.AfterFunc(r.Context(), func() { _ = conn.Close() })()
		out := Flushing(w)
		if _, err := out.Write(nil); err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(conn, r.Body) // ends with the request, if not before
			_ = conn.Close()
		}()
		_, _ = io.Copy(out, conn)
		return nil
	}
}

// Open makes c, a PUT of a route that answers with a Line, and returns this end
// of the line, which lasts no longer than ctx. Any status but 200 is an *Error;
// the headers come back with it too.
func (l *Link) Open(ctx context.Context, c Call) (net.Conn, http.Header, error) {
	request, err := l.request(ctx, http.MethodPut, c.Path, nil, c.Token, c.Slot)
	if err != nil {
		return nil, nil, err
	}
	// Nothing is written before the reply, so each server that is tried gets a fresh, empty body.
	var up *io.PipeWriter
	request.ContentLength, request.GetBody = -1, func() (body io.ReadCloser, _ error) {
		body, up = io.Pipe()
		return body, nil
	}
	reply, err := l.send(request, c.Target) //nolint:bodyclose // below, or when the line ends
	if err != nil {
		return nil, nil, err
	}
	if reply.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(io.LimitReader(reply.Body, DefaultMaxBody))
		_ = reply.Body.Close()
		return nil, reply.Header, &Error{Status: reply.StatusCode, Message: string(why)}
	}
	near, far := net.Pipe() // for its deadlines
	stop := context.AfterFunc(ctx, func() { _ = far.Close() })
	go func() {
		_, _ = io.Copy(up, far)
		_ = up.Close()
	}()
	go func() {
		defer stop()
		_, _ = io.Copy(far, reply.Body)
		_ = far.Close()
		_ = reply.Body.Close()
	}()
	return near, reply.Header, nil
}
