package link

import (
	"context"
	"io"
	"net"
	"net/http"

	"muster/internal/api/wire"
)

const maxTunnelError = 1 << 20

// OpenTunnel makes c, a PUT of a route that answers with route.Request.Tunnel, and returns this end
// of the tunnel, which lasts no longer than ctx. Any status but 200 is a *wire.Error;
// the headers come back with it too.
func (l *Link) OpenTunnel(ctx context.Context, c Call) (net.Conn, http.Header, error) {
	request, err := l.newRequest(ctx, http.MethodPut, c.Path, nil, c.Token, c.Slot)
	if err != nil {
		return nil, nil, err
	}
	// Nothing is written before the reply, so each server that is tried gets a fresh, empty body.
	var up *io.PipeWriter
	request.ContentLength = -1
	request.GetBody = func() (body io.ReadCloser, _ error) {
		body, up = io.Pipe()
		return body, nil
	}
	reply, err := l.send(request, c.Target) //nolint:bodyclose // below, or when the tunnel ends
	if err != nil {
		return nil, nil, err
	}
	if reply.StatusCode != http.StatusOK {
		why, _ := io.ReadAll(io.LimitReader(reply.Body, maxTunnelError))
		_ = reply.Body.Close()
		return nil, reply.Header, wire.ReplyError(reply.StatusCode, reply.Header, string(why))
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
