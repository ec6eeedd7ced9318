package proxy

import (
	"context"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"time"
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
	what  string // for the log
	path  string
	query url.Values
	// absent, if set, picks the errors that mean "there is none". take then gets the zero T.
	absent func(error) bool
	handle func(T, http.Header) error
	// failed, if set, hears of each error, and returns true to end the watch.
	failed func(error) bool
}

// follow runs w until ctx ends. An error never reaches take, so the proxy keeps what it has.
func (w watch[T]) follow(ctx context.Context, p *Proxy) {
	var cursor url.Values
	for retry, failing := firstRetry, false; ctx.Err() == nil; {
		began := time.Now()
		next, err := w.round(ctx, p.agent, cursor)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			p.log.warn("cannot read "+w.what+", and will keep trying", "error", err)
			if w.failed != nil && w.failed(err) {
				return
			}
			sleep(ctx, retry/2+rand.N(retry/2))
			retry, failing = min(2*retry, lastRetry), true
		default:
			if failing {
				p.log.Info("can read " + w.what + " again")
			}
			retry, failing = firstRetry, false
			if next == nil || next.Encode() == cursor.Encode() {
				sleep(ctx, pollInterval-time.Since(began))
			} else if cursor != nil {
				sleep(ctx, firstRetry-time.Since(began))
			}
		}
		cursor = next
	}
}

// round asks once, and returns the parameter that makes the next round wait for a change.
func (w watch[T]) round(ctx context.Context, a agent, cursor url.Values) (url.Values, error) {
	query, timeout := url.Values{}, callTimeout
	if cursor != nil {
		query.Set("wait", blockingWait.String())
		timeout += blockingWait + blockingWait/16
	}
	maps.Copy(query, w.query)
	maps.Copy(query, cursor)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var value T
	header, err := a.call(ctx, request{path: w.path, query: query}, &value)
	if err == nil || w.absent != nil && w.absent(err) {
		err = w.handle(value, header)
	}
	switch hash, index := header.Get("X-Consul-ContentHash"), header.Get("X-Consul-Index"); {
	case err != nil:
		return nil, err
	case hash != "":
		return url.Values{"hash": {hash}}, nil
	case index != "":
		return url.Values{"index": {index}}, nil
	}
	return nil, nil
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
