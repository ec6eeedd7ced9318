// Package probe runs the http and tcp checks of Nomad's own services.
package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const (
	maxOutput      = 3 << 10 // bytes of a failing reply that are kept
	maxHeaderBytes = 256 << 10
)

// A Check is one probe, with nothing left to interpolate.
type Check struct {
	Address string // a host and a port
	Timeout time.Duration
	HTTP    *HTTP // nil for a tcp check
}

// HTTP is the request of an http check.
type HTTP struct {
	Protocol, Method, Path, Body string
	Header                       http.Header
	SkipVerify                   bool
}

// A Result is what one probe found.
type Result struct {
	Passed     bool
	StatusCode int
	Output     string
}

// Run probes once.
func (c Check) Run(ctx context.Context) Result {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	if c.HTTP != nil {
		return c.HTTP.run(ctx, c.Address)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.Address)
	if err != nil {
		return failure(err)
	}
	_ = conn.Close()
	return Result{Passed: true, Output: "nomad: tcp ok"}
}

func failure(err error) Result { return Result{Output: "nomad: " + err.Error()} }

func (h *HTTP) run(ctx context.Context, address string) Result {
	target := cmp.Or(h.Protocol, "http") + "://" + address + "/" + strings.TrimPrefix(h.Path, "/")
	request, err := http.NewRequestWithContext(ctx, strings.ToUpper(h.Method), target, strings.NewReader(h.Body))
	if err != nil {
		return failure(errors.New("the check's address, path or method is not valid"))
	}
	request.Header = h.Header.Clone()
	request.Host = h.Header.Get("Host")
	client := http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: h.SkipVerify}, DisableKeepAlives: true, MaxResponseHeaderBytes: maxHeaderBytes,
	}}
	reply, err := client.Do(request)
	if err != nil {
		return failure(errors.Unwrap(err)) // the wrapper quotes the URL, which may hold a key
	}
	defer reply.Body.Close()
	if reply.StatusCode < http.StatusBadRequest {
		return Result{true, reply.StatusCode, "nomad: http ok"}
	}
	body, _ := io.ReadAll(io.LimitReader(reply.Body, maxOutput)) // the status alone decides
	return Result{false, reply.StatusCode, strings.ToValidUTF8(string(body), "?")}
}
