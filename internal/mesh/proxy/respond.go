package proxy

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
)

var copyBuffers = sync.Pool{New: func() any { return new([recordSize]byte) }}

// copyHeaders gives the caller a response's headers, with the routes' changes. Those of the route that was taken first come last.
func (x *exchange) copyHeaders(response *http.Response) http.Header {
	header := x.w.Header()
	dropHopHeaders(response.Header)
	maps.Copy(header, response.Header)
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil // or net/http would guess one
	}
	for _, changes := range slices.Backward(x.responseChanges) {
		changes.Apply(header, x.peer)
	}
	for _, cookie := range x.cookies {
		http.SetCookie(x.w, cookie)
	}
	x.status = response.StatusCode
	return header
}

// respond passes a response on as it comes.
func (x *exchange) respond(response *http.Response) {
	header := x.copyHeaders(response)
	x.writeHeader(response.StatusCode)
	if err := x.copyBody(response); err != nil {
		x.step = stepResponse
		panic(http.ErrAbortHandler) // so that the caller does not take a part for the whole
	}
	for name, values := range response.Trailer {
		header[http.TrailerPrefix+name] = values
	}
}

func (x *exchange) copyBody(response *http.Response) error {
	buffer := copyBuffers.Get().(*[recordSize]byte)
	defer copyBuffers.Put(buffer)
	control := http.NewResponseController(x.w)
	if response.ContentLength < 0 && x.r.Method != http.MethodHead { // a stream's headers do not wait for its first bytes
		if err := control.Flush(); err != nil {
			return err
		}
	}
	for {
		n, err := response.Body.Read(buffer[:])
		x.touch()
		x.bytes += int64(n)
		if _, err := x.w.Write(buffer[:n]); n > 0 && err != nil {
			return err
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err := cmp.Or(err, control.Flush()); err != nil {
			return err
		}
	}
}

// upgrade passes on a WebSocket, until either end closes it or the request's context ends.
func (x *exchange) upgrade(response *http.Response) {
	remote, writable := response.Body.(io.ReadWriteCloser)
	if !writable || !x.websocket || !strings.EqualFold(response.Header.Get("Upgrade"), "websocket") {
		x.fail(stepResponse, errors.New("the service switched to a protocol that was not asked for"))
		return
	}
	header := x.copyHeaders(response)
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", "websocket")
	x.conn.framing.off.Store(true)
	x.w.WriteHeader(http.StatusSwitchingProtocols)
	local, buffered, err := http.NewResponseController(x.w).Hijack()
	if err != nil {
		return
	}
	ctx, end := context.WithCancel(x.ctx)
	context.AfterFunc(ctx, func() {
		_ = remote.Close()
		_ = local.Close()
	})
	var sending sync.WaitGroup
	sending.Go(func() {
		defer end()
		_, _ = io.Copy(remote, touching{buffered, x})
	})
	x.bytes, _ = io.Copy(local, touching{remote, x})
	end()
	sending.Wait()
}

// touching notes each read as progress.
type touching struct {
	io.Reader
	x *exchange
}

func (t touching) Read(buffer []byte) (int, error) {
	defer t.x.touch()
	return t.Reader.Read(buffer)
}
