package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"
)

const (
	replyTimeout = 2 * time.Minute // for any one reply
	maxReply     = 1 << 30
)

var (
	errShed  = errors.New("the server shed the request")
	errLimit = errors.New("raise the agent's limits.http_max_conns_per_client above the number of workers or watchers; an earlier run's watchers may count for 90 s more")
)

// A server is where requests go, and as whom.
type server struct {
	host, token string
	tls         *tls.Config // nil for plain HTTP
}

// A conn is one keep-alive connection, for one goroutine. It stands in for
// http.Client, whose pool and goroutines cost as much as a fast server's reply.
// It dials when first used, and closes when its context ends.
type conn struct {
	*server
	ctx     context.Context
	socket  net.Conn
	reader  *bufio.Reader
	request []byte
	body    bytes.Buffer
	index   string // of the latest reply
}

func (s *server) conn(ctx context.Context) *conn { return &conn{server: s, ctx: ctx} }

func (c *conn) dial() error {
	socket, err := (&net.Dialer{Timeout: replyTimeout}).DialContext(c.ctx, "tcp", c.host)
	if err != nil {
		return err
	}
	context.AfterFunc(c.ctx, func() { _ = socket.Close() })
	c.socket = socket
	if c.tls != nil {
		c.socket = tls.Client(socket, c.tls)
	}
	c.reader = bufio.NewReader(c.socket)
	return nil
}

// do returns the body of a 200, which is valid until the next call.
func (c *conn) do(method, path string, content []byte) ([]byte, error) {
	first := c.socket == nil
	if first {
		if err := c.dial(); err != nil {
			return nil, err
		}
	}
	status, err := c.exchange(method, path, content)
	switch body := c.body.Bytes(); {
	case first && closedByPeer(err):
		return nil, fmt.Errorf("the server closed a new connection (%w): %w", err, errLimit)
	case err != nil:
		return nil, fmt.Errorf("%s %s: %w", method, path, err)
	case status == http.StatusOK:
		return body, nil
	case status == http.StatusTooManyRequests && bytes.Contains(body, []byte("concurrent connections")):
		return nil, fmt.Errorf("the server refused a connection: %w", errLimit)
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable:
		return nil, errShed
	case status == http.StatusNotFound:
		return nil, c.badReply(path, "status 404; was seed run with this -services?")
	}
	return nil, c.badReply(path, fmt.Sprint("status ", status))
}

func closedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func (c *conn) exchange(method, path string, content []byte) (status int, err error) {
	c.request = fmt.Appendf(c.request[:0], "%s %s HTTP/1.1\r\nHost: %s\r\nX-Consul-Token: %s\r\nContent-Length: %d\r\n\r\n%s",
		method, path, c.host, c.token, len(content), content)
	_ = c.socket.SetDeadline(time.Now().Add(replyTimeout)) // if it is closed, the write fails too
	if _, err := c.socket.Write(c.request); err != nil {
		return 0, err
	}
	reply, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return 0, err
	}
	defer reply.Body.Close()
	c.index = reply.Header.Get("X-Consul-Index")
	c.body.Reset()
	n, err := c.body.ReadFrom(io.LimitReader(reply.Body, maxReply))
	if err != nil || n == maxReply || reply.Close {
		_ = c.socket.Close()
		c.socket = nil
		if n == maxReply {
			err = errors.New("the reply reaches the limit of 1 GiB")
		}
		return reply.StatusCode, err
	}
	return reply.StatusCode, nil
}

// badReply describes the latest reply, without the token even if the server repeats it.
func (c *conn) badReply(path, why string) error {
	text := c.body.String()
	if c.token != "" {
		text = strings.ReplaceAll(text, c.token, "<token>")
	}
	return fmt.Errorf("%s: %s: %.300q", path, why, text)
}

// put makes a write whose reply must be true.
func (c *conn) put(path string, content []byte) error {
	body, err := c.do(http.MethodPut, path, content)
	if err == nil && string(bytes.TrimSpace(body)) != "true" {
		return c.badReply(path, "want true")
	}
	return err
}
