package engine

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
)

// Podman serves Docker's API, which is enough to follow a container. This file calls its own, libpod, for the rest.

// libpodRoot names the oldest version of the API that Muster can use.
const libpodRoot = "http://podman/v4.0.0/libpod"

// maxReply bounds a reply that is decoded whole.
const maxReply = 4 << 20

// A LibpodCall is a request of Podman's own API.
type LibpodCall struct {
	Method, Path string
	Header       http.Header
	Body         io.Reader
}

// LibpodPost returns a call that posts body as JSON.
func LibpodPost(path string, body any) (LibpodCall, error) {
	text, err := json.Marshal(body)
	return LibpodCall{Method: http.MethodPost, Path: path, Header: http.Header{"Content-Type": {"application/json"}}, Body: bytes.NewReader(text)}, err
}

// Open sends the request, and returns the body of a reply that is no error. Close it.
func (c LibpodCall) Open(ctx context.Context, engine *client.Client) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, c.Method, libpodRoot+c.Path, c.Body)
	if err != nil {
		return nil, err
	}
	if c.Header != nil {
		request.Header = c.Header
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return engine.Dialer()(ctx) }
	reply, err := (&http.Transport{DialContext: dial, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode < http.StatusBadRequest {
		return reply.Body, nil
	}
	defer reply.Body.Close()
	var failure struct{ Message string }
	_ = json.NewDecoder(io.LimitReader(reply.Body, maxReply)).Decode(&failure) // the status will do without it
	message := cmp.Or(failure.Message, reply.Status)
	switch reply.StatusCode {
	case http.StatusNotFound:
		return nil, errdefs.ErrNotFound.WithMessage(message)
	case http.StatusBadRequest:
		return nil, errdefs.ErrInvalidArgument.WithMessage(message)
	}
	return nil, errdefs.ErrInternal.WithMessage(message)
}

// Do sends the request, and decodes the reply into out unless that is nil.
func (c LibpodCall) Do(ctx context.Context, engine *client.Client, out any) error {
	body, err := c.Open(ctx, engine)
	if err != nil {
		return err
	}
	defer body.Close()
	if out == nil {
		return nil
	}
	return json.NewDecoder(io.LimitReader(body, maxReply)).Decode(out)
}

// prepare has Podman set a container up. Attaching would do that too, but its failure would not tell the cause.
func (w *Watch) prepare(ctx context.Context) error {
	return LibpodCall{Method: http.MethodPost, Path: "/containers/" + w.ID + "/init"}.Do(ctx, w.engine, nil)
}

// watchMemory begins to watch a running container of Podman for a lack of memory. Podman 4.3 never reports that itself.
func (w *Watch) watchMemory() {
	if !w.Podman || w.memory != nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), CallTime)
	defer cancel()
	var seen struct{ State struct{ CgroupPath string } }
	err := LibpodCall{Method: http.MethodGet, Path: "/containers/" + w.ID + "/json"}.Do(ctx, w.engine, &seen)
	if err == nil && seen.State.CgroupPath != "" {
		w.memory = watchOOM(seen.State.CgroupPath)
	}
}
