package route

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"muster/internal/api/guard"
	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/store"
)

// Bounds on the discarding of a refused request's body.
const (
	smallBody  = 256 << 10 // net/http discards this much by itself
	drainTime  = 2 * time.Second
	drainBytes = 128 << 20
)

// fail sends err with the status that fits it, and returns that status.
func (r responder) fail(err error) int {
	status, text := r.explainError(err)
	if code := codeOf(err); code != "" {
		r.w.Header().Set(wire.CodeHeader, string(code))
	}
	if r.ContentLength >= 0 && r.ContentLength <= smallBody || r.sender != nil {
		r.send(status, plainText, []byte(text))
		return status
	}
	// Closing a connection with the body unread resets it, and a client that is
	// still sending would never see the reply. So answer first, then let it finish.
	control := http.NewResponseController(r.w)
	_ = control.EnableFullDuplex()
	r.w.Header().Set("Connection", "close")
	r.send(status, plainText, []byte(text))
	_ = control.Flush()
	_ = control.SetReadDeadline(time.Now().Add(drainTime))
	body := r.Body
	if capped, ok := body.(cappedBody); ok {
		body = capped.whole
	}
	_, _ = io.CopyN(io.Discard, body, drainBytes)
	return status
}

// explainError returns the status and text for err, and sets the headers that go with them.
func (r responder) explainError(err error) (status int, text string) {
	if _, refused := errors.AsType[*guard.Refusal](err); refused && wire.StatusOf(err) == 0 {
		return http.StatusForbidden, err.Error()
	}
	unknown, unknownToken := errors.AsType[*guard.UnknownTokenError](err)
	status = wire.StatusOf(err)
	switch {
	case status == http.StatusNotFound:
		r.reportHidden(r.Result())
	case status == http.StatusServiceUnavailable:
		r.w.Header().Set("Retry-After", "1")
	case status != 0:
	case unknownToken:
		r.reportUnknown(unknown)
		return http.StatusForbidden, cmp.Or(r.router.dialect.UnknownToken, err.Error())
	case r.sender != nil && hadNoEffect(err):
		status = http.StatusMisdirectedRequest
		r.w.Header().Set(cluster.LeaderHeader, r.router.config.Server.Leader())
	case errors.Is(err, store.ErrUnstorable):
		status = http.StatusBadRequest
	case errors.Is(err, cluster.ErrLevel):
		status = http.StatusConflict
	case errors.Is(err, cluster.ErrBusy):
		status = http.StatusTooManyRequests
	default:
		status = http.StatusInternalServerError // also for ErrNoLeader: clients retry on 500 alone
		if !errors.Is(err, context.Canceled) {
			r.router.config.Logger.Error("request failed", "request", r.describe(), "error", err)
		}
	}
	return status, err.Error()
}

func codeOf(err error) wire.Code {
	if known, ok := errors.AsType[*wire.Error](err); ok {
		return known.Code
	}
	if _, refused := errors.AsType[*guard.Refusal](err); refused {
		return wire.PermissionDenied
	}
	if _, unknown := errors.AsType[*guard.UnknownTokenError](err); unknown {
		return wire.UnknownToken
	}
	return ""
}

// reportUnknown records a request whose token does not exist, and names the permissions that its route checks.
func (r responder) reportUnknown(unknown *guard.UnknownTokenError) {
	if r.audit != nil {
		r.audit.noteCaller(r.Caller, unknown)
	}
	denial := unknown.Denial(r.describe())
	denial.Polling = r.isPolling()
	decision := r.router.config.Recorder.Record(denial)
	guardedRequest{r.Request}.Explain(decision, r.route.Permissions())
}

// hadNoEffect reports whether another server may be given the request that failed with err.
func hadNoEffect(err error) bool {
	notLeader := errors.Is(err, cluster.ErrNotLeader) || errors.Is(err, cluster.ErrNoLeader)
	stopping := errors.Is(err, cluster.ErrStopped) || errors.Is(err, context.Canceled)
	return (notLeader || stopping) && !errors.Is(err, cluster.ErrUnsure)
}
