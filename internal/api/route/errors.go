package route

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"muster/internal/cluster"
	"muster/internal/store"
)

// An Error is a failure with the status and text that the client gets.
// Commands may return one too.
type Error struct {
	Status  int
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an *Error.
func Errorf(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// BadRequest is a 400.
func BadRequest(format string, args ...any) error {
	return Errorf(http.StatusBadRequest, format, args...)
}

// NotFound is a 404. On a route with Watch it carries an index and blocks, like any other answer.
func NotFound(format string, args ...any) error { return Errorf(http.StatusNotFound, format, args...) }

// Conflict is a 409.
func Conflict(format string, args ...any) error { return Errorf(http.StatusConflict, format, args...) }

var errUnknownToNomad = errors.New("Permission denied\nbecause: the token is unknown or has expired") //nolint:staticcheck // Nomad's first line

// fail sends err with the status that fits it.
func (r *Request) fail(err error) {
	status := http.StatusInternalServerError // also for ErrNoLeader: clients retry on 500 alone
	if known, ok := errors.AsType[*Error](err); ok {
		if status = known.Status; status == http.StatusNotFound {
			r.reportHidden(&r.view)
		} else if status == http.StatusServiceUnavailable {
			r.w.Header().Set("Retry-After", "1")
		}
	} else if _, ok := errors.AsType[*Refusal](err); ok {
		status = http.StatusForbidden
	} else if unknown, ok := errors.AsType[*UnknownTokenError](err); ok {
		status = http.StatusForbidden
		if r.trail != nil {
			r.trail.identified(&r.Caller, unknown)
		}
		if r.reportUnknown(unknown); r.API() == Nomad {
			err = errUnknownToNomad
		}
	} else if r.origin != nil && hadNoEffect(err) {
		status = http.StatusMisdirectedRequest
		r.w.Header().Set(cluster.LeaderHeader, r.router.config.Server.Leader())
	} else if errors.Is(err, store.ErrUnstorable) {
		status = http.StatusBadRequest
	} else if errors.Is(err, cluster.ErrLevel) {
		status = http.StatusConflict
	} else if errors.Is(err, cluster.ErrBusy) {
		status = http.StatusTooManyRequests
	} else if !errors.Is(err, context.Canceled) {
		r.router.config.Logger.Error("request failed", "request", r.describe(), "error", err)
	}
	if r.ContentLength >= 0 && r.ContentLength <= smallBody || r.origin != nil {
		r.send(status, plainText, []byte(err.Error()))
		return
	}
	// Closing a connection with the body unread resets it, and a client that is
	// still sending would never see the reply. So answer first, then let it finish.
	control := http.NewResponseController(r.w)
	_ = control.EnableFullDuplex()
	r.w.Header().Set("Connection", "close")
	r.send(status, plainText, []byte(err.Error()))
	_ = control.Flush()
	_ = control.SetReadDeadline(time.Now().Add(drainTime))
	body := r.Body
	if capped, ok := body.(cappedBody); ok {
		body = capped.whole
	}
	_, _ = io.CopyN(io.Discard, body, drainBytes)
}

// hadNoEffect reports whether another server may be given the request that failed with err.
func hadNoEffect(err error) bool {
	turnedAway := errors.Is(err, cluster.ErrNotLeader) || errors.Is(err, cluster.ErrNoLeader)
	stopping := errors.Is(err, cluster.ErrStopped) || errors.Is(err, context.Canceled)
	return (turnedAway || stopping) && !errors.Is(err, cluster.ErrUnsure)
}

// Bounds on the discarding of a refused request's body.
const (
	smallBody  = 256 << 10 // net/http discards this much by itself
	drainTime  = 2 * time.Second
	drainBytes = 128 << 20
)

type cappedBody struct {
	io.ReadCloser
	whole io.ReadCloser
}
