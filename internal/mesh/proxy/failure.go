package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

	"muster/internal/api/wire"
)

const (
	// stepHeader names the step that failed, in a response that a proxy has made itself.
	stepHeader = "X-Muster-Error"
	// undeliveredHeader tells the calling proxy that the service got nothing, so that another instance may be tried.
	undeliveredHeader = "X-Muster-Undelivered"
)

// A step is a part of the way to a service, at which a request or a connection can fail.
type step string

const (
	stepAccept       step = "accept"
	stepRequest      step = "request"
	stepListener     step = "listener"
	stepRoute        step = "route"
	stepChain        step = "discovery-chain"
	stepNoInstance   step = "no-healthy-instance"
	stepLimit        step = "limit"
	stepConnect      step = "connect"
	stepHandshake    step = "handshake"
	stepIntentions   step = "intentions"
	stepKeys         step = "jwt-keys"
	stepDenied       step = "denied"
	stepLocalService step = "local-service"
	stepResponse     step = "response"
	stepTimeout      step = "timeout"
	stepCaller       step = "caller-left"
)

// farSteps are those, besides stepLocalService, at which the proxy of an instance can fail before its service gets anything.
var farSteps = []step{stepListener, stepNoInstance, stepLimit, stepConnect, stepHandshake, stepIntentions, stepKeys}

// stepOf returns the step at which a connection could not be opened, or "" for nil.
func stepOf(err error) step {
	failed, ok := errors.AsType[*dialError](err)
	switch {
	case err == nil:
		return ""
	case errors.Is(err, errDenied):
		return stepDenied
	case ok:
		return failed.step
	}
	return stepConnect
}

// statusCallerLeft is only recorded, as nginx does, since nobody is there to get it.
const statusCallerLeft = 499

// answer sends a response of the proxy's own.
func (x *exchange) answer(status int, at step, text string) {
	x.status = status
	x.step = at
	header := x.w.Header()
	header.Set(stepHeader, string(at))
	header.Set("Content-Type", "text/plain; charset=utf-8")
	header.Set("X-Content-Type-Options", "nosniff")
	if x.grpc {
		header.Set("Content-Type", "application/grpc")
		header.Set("Grpc-Status", strconv.Itoa(int(grpcCodeOf(status))))
		header.Set("Grpc-Message", url.PathEscape(text))
	}
	x.writeHeader(status)
	if !x.grpc {
		_, _ = io.WriteString(x.w, text+"\n")
	}
}

func grpcCodeOf(status int) codes.Code {
	switch status {
	case http.StatusForbidden:
		return codes.PermissionDenied
	case http.StatusNotFound:
		return codes.Unimplemented
	case http.StatusGatewayTimeout:
		return codes.DeadlineExceeded
	case http.StatusServiceUnavailable:
		return codes.Unavailable
	}
	return codes.Internal
}

// writeHeader ends a connection of HTTP/1 with the response if the proxy is stopping, or has not read all of the request.
func (x *exchange) writeHeader(status int) {
	unread := x.r.ContentLength != 0 && !x.body.complete()
	if x.r.ProtoMajor == 1 && (x.closeAfter || unread || x.conn.set.draining.Load()) {
		x.w.Header().Set("Connection", "close")
	}
	if x.r.ProtoMajor == 1 && unread && x.body == nil { // net/http would otherwise wait for the rest without limit
		_ = x.conn.SetReadDeadline(time.Now().Add(headerTimeout))
	}
	x.w.WriteHeader(status)
}

// reject answers a request that is not valid.
func (x *exchange) reject(status int, why string) {
	x.answer(status, stepRequest, "The request is refused: "+why)
}

// refuse answers a request that intentions deny. It names nothing, since a gateway may pass the answer to a stranger.
func (x *exchange) refuse(decision string) {
	text := "An intention refuses this request. The log of the destination's proxy says which."
	if decision != "" {
		x.w.Header().Set(wire.DecisionHeader, decision)
		text = "An intention refuses this request. To see which, and the fix: muster acl explain " + decision
	}
	x.answer(http.StatusForbidden, stepDenied, text)
}

// fail answers a request that did not get through. Only the proxy's own service is told more than the step.
func (x *exchange) fail(at step, err error) {
	x.proxy.log.warn("a request did not get through", "destination", x.destination, "step", at, "error", err)
	text := "The request failed at the step " + string(at)
	if x.direction == outbound {
		text += fmt.Sprintf(", on its way to %q: %v", x.destination, err)
	} else {
		text += ". The proxy's log has the cause."
	}
	if x.direction == inward && !x.sent {
		x.w.Header().Set(undeliveredHeader, string(at))
	}
	status := http.StatusServiceUnavailable
	if at == stepTimeout {
		status = http.StatusGatewayTimeout
	}
	x.answer(status, at, text)
}

var (
	errRequestTimeout = errors.New("it took longer than its RequestTimeout")
	errIdleTimeout    = errors.New("it was silent for longer than its IdleTimeout")
)

// interrupted answers a request whose caller, timeout or intention has ended it, and reports whether that is so.
func (x *exchange) interrupted() bool {
	cause := context.Cause(x.ctx)
	revoked, isRevoked := errors.AsType[revokedError](cause)
	switch broken := x.body.failure(); {
	case isRevoked:
		x.refuse(revoked.decision)
	case errors.Is(cause, errRequestTimeout) || errors.Is(cause, errIdleTimeout):
		x.fail(stepTimeout, cause)
	case broken != nil:
		x.rejectBody(broken)
	case cause != nil:
		x.status = statusCallerLeft
		x.step = stepCaller
		panic(http.ErrAbortHandler) // or net/http would answer 200 to a caller that has only stopped sending
	default:
		return false
	}
	return true
}

func (x *exchange) rejectBody(err error) {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		x.reject(http.StatusRequestTimeout, "its body came too slowly")
	} else {
		x.reject(http.StatusBadRequest, "its body is not valid, or not whole")
	}
}
