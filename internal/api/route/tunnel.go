package route

import (
	"context"
	"io"
	"net"
	"net/http"
)

// Tunnel answers link.Link.OpenTunnel: the two bodies of the request carry conn's bytes, in
// both directions, until either side closes. It closes conn.
func (r *Request) Tunnel(conn net.Conn) Stream {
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
