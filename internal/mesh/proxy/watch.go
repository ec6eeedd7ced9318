package proxy

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"time"

	"muster/internal/api/link"
	"muster/internal/lib/wait"
)

const (
	blockingWait = 5 * time.Minute
	// After a failure, the pause before the next try grows from firstRetry to lastRetry.
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second
	// pollInterval is the pause between rounds of a query that does not block.
	pollInterval = 5 * time.Second
)

// A watch is a blocking query, and what to do with its answers.
type watch[T any] struct {
	what         string // for the log
	path         string
	query        url.Values
	cacheControl string
	// absent, if set, picks the errors that mean "there is none". handle then gets the zero T.
	absent func(error) bool
	handle func(T, http.Header) error
	// failed, if set, is called with each error, and returns true to end the watch.
	failed func(error) bool
}

// follow runs w until ctx ends or w.failed ends it. An error never reaches handle, so the proxy keeps what it has.
func (w watch[T]) follow(ctx context.Context, p *Proxy) {
	failing := false
	fetch := func(ctx context.Context, cursor url.Values) (url.Values, error) {
		began := time.Now()
		next, err := w.round(ctx, p.agent, cursor)
		if err != nil {
			return nil, err
		}
		if failing {
			p.log.Info("can read " + w.what + " again")
			failing = false
		}
		// Poll slowly if the agent does not block or had no news, and limit the rate of a watch that changes often.
		if next == nil || next.Encode() == cursor.Encode() {
			wait.Sleep(ctx, pollInterval-time.Since(began))
		} else if cursor != nil {
			wait.Sleep(ctx, firstRetry-time.Since(began))
		}
		return next, nil
	}
	failed := func(err error) error {
		p.log.warn("cannot read "+w.what+", and will keep trying", "error", err)
		failing = true
		if w.failed == nil {
			return nil
		}
		if end := w.failed(err); end {
			return err
		}
		return nil
	}
	// Jitter adds up to half, so the pauses stay within firstRetry and lastRetry.
	retries := wait.NewBackoff(firstRetry*2/3, lastRetry*2/3).WithJitter()
	_ = link.Follow(ctx, link.Query[url.Values]{Fetch: fetch, Failed: failed, Retry: retries}) // failed has logged the error
}

// round asks once, and returns the parameter that makes the next round wait for a change.
func (w watch[T]) round(ctx context.Context, a agent, cursor url.Values) (url.Values, error) {
	query := url.Values{}
	timeout := callTimeout
	if cursor != nil {
		query.Set("wait", blockingWait.String())
		timeout += blockingWait + blockingWait/16
	}
	maps.Copy(query, w.query)
	maps.Copy(query, cursor)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var value T
	header, err := a.call(ctx, request{path: w.path, query: query, cacheControl: w.cacheControl}, &value)
	if err == nil || w.absent != nil && w.absent(err) {
		err = w.handle(value, header)
	}
	if err != nil {
		return nil, err
	}
	if hash := header.Get("X-Consul-ContentHash"); hash != "" {
		return url.Values{"hash": {hash}}, nil
	}
	if index := header.Get("X-Consul-Index"); index != "" {
		return url.Values{"index": {index}}, nil
	}
	return nil, nil
}
