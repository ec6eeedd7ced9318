package proxy

import (
	"context"
	"net/http"
	"slices"
	"time"

	"muster/internal/lib/wait"
	"muster/internal/mesh/chain"
)

// The pause before a retry grows from firstPause to lastPause.
const (
	firstPause = 25 * time.Millisecond
	lastPause  = 250 * time.Millisecond
)

// repeatable reports whether a request may reach the service twice: its method is idempotent, or its caller has given it a key for that.
func (x *exchange) repeatable() bool {
	switch x.r.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return x.request.Header.Get("Idempotency-Key") != ""
}

// A retrier counts one request's retries.
type retrier struct {
	*chain.Retries // nil for none
	made           uint32
	backoff        *wait.Backoff
}

func (r *retrier) on(conditions ...string) bool {
	return slices.ContainsFunc(r.RetryOn, func(c string) bool { return slices.Contains(conditions, c) })
}

func (r *retrier) take() bool {
	r.made++
	return r.made <= max(r.NumRetries, 1)
}

func (r *retrier) pause(ctx context.Context) bool {
	if r.backoff == nil {
		r.backoff = wait.NewBackoff(firstPause, lastPause).WithJitter()
	}
	return r.backoff.Sleep(ctx)
}

// afterNoConnection pauses and returns true if the instances are to be tried again, now that none has taken the request.
func (r *retrier) afterNoConnection(ctx context.Context) bool {
	return r.Retries != nil && (r.RetryOnConnectFailure || r.on("connect-failure", "refused-stream", "5xx", "gateway-error", "reset")) && r.take() && r.pause(ctx)
}

var grpcConditions = map[string]string{"1": "cancelled", "4": "deadline-exceeded", "8": "resource-exhausted", "13": "internal", "14": "unavailable"}

// after reports whether to retry after a response, which is nil if none came.
func (r *retrier) after(response *http.Response) bool {
	if r.Retries == nil {
		return false
	}
	if response == nil {
		return r.on("5xx", "gateway-error", "reset") && r.take()
	}
	status := response.StatusCode
	wanted := slices.Contains(r.RetryOnStatusCodes, uint32(status)) ||
		status >= http.StatusInternalServerError && r.on("5xx") ||
		isGatewayError(status) && r.on("gateway-error") ||
		status == http.StatusConflict && r.on("retriable-4xx") ||
		r.on("envoy-ratelimited") && response.Header.Get("X-Envoy-Ratelimited") != "" ||
		len(r.RetryOn) > 0 && r.on(grpcConditions[response.Header.Get("Grpc-Status")])
	return wanted && r.take()
}
