package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// A result is one line of output. Count, Rate and the latencies leave out what was shed.
type result struct {
	Workload string  `json:"workload,omitempty"`
	Count    int     `json:"count"`
	Shed     int     `json:"shed"`
	Rate     float64 `json:"per_second"`
	P50      float64 `json:"p50_ms"`
	P99      float64 `json:"p99_ms"`
	Max      float64 `json:"max_ms"`

	Last      float64 `json:"last_watcher_ms,omitempty"` // fan-out: the median over its rounds
	Snapshots int     `json:"snapshots,omitempty"`
	Without   *result `json:"without_snapshots,omitempty"`
}

func (r result) String() string {
	line := fmt.Sprintf("%.0f/s  p50 %.2f ms  p99 %.2f ms  max %.2f ms  %d done, %d shed", r.Rate, r.P50, r.P99, r.Max, r.Count, r.Shed)
	if r.Last > 0 {
		line += fmt.Sprintf("; the last watcher after %.2f ms", r.Last)
	}
	if r.Without != nil {
		line += fmt.Sprintf(" during %d snapshots; without: %s", r.Snapshots, r.Without)
	}
	return line
}

// A tally collects outcomes from any goroutine. The zero value works.
type tally struct {
	mu        sync.Mutex
	latencies []time.Duration
	shed      int
}

// note counts a success or a shed request, and returns any other error.
func (t *tally) note(took time.Duration, err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case err == nil:
		t.latencies = append(t.latencies, took)
	case errors.Is(err, errShed):
		t.shed++
	default:
		return err
	}
	return nil
}

// retryShed repeats a request for as long as it is shed, up to replyTimeout.
func (t *tally) retryShed(request func() error) error {
	start := time.Now()
	for {
		err := request()
		if !errors.Is(err, errShed) || time.Since(start) > replyTimeout {
			return err
		}
		_ = t.note(0, errShed)
		time.Sleep(50 * time.Millisecond)
	}
}

func (t *tally) result(elapsed time.Duration) result {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := len(t.latencies)
	if n == 0 {
		return result{Shed: t.shed}
	}
	slices.Sort(t.latencies)
	rank := func(percent int) float64 { return float64(t.latencies[(n*percent+99)/100-1]) / 1e6 }
	return result{Count: n, Shed: t.shed, Rate: float64(n) / elapsed.Seconds(), P50: rank(50), P99: rank(99), Max: rank(100)}
}

// repeat has each worker make requests back to back, at least one, until -duration
// has passed. newWorker returns the function that makes and checks one request.
func (b *bench) repeat(ctx context.Context, workers int, newWorker func(context.Context) func() error) (result, error) {
	var t tally
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for range workers {
		group.Go(func() error {
			request := newWorker(ctx)
			for {
				sent := time.Now()
				err := request()
				err = t.note(time.Since(sent), err)
				if err != nil || time.Since(start) >= b.duration {
					return err
				}
			}
		})
	}
	err := group.Wait()
	return t.result(time.Since(start)), err
}

// each makes requests 0 to n-1, spread over the workers.
func (b *bench) each(ctx context.Context, n int, request func(c *conn, i int) error) (result, error) {
	var t tally
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for worker := range b.workers {
		group.Go(func() (err error) {
			c := b.conn(ctx)
			for i := worker; i < n && err == nil; i += b.workers {
				sent := time.Now()
				if err = t.retryShed(func() error { return request(c, i) }); err == nil {
					err = t.note(time.Since(sent), nil)
				}
			}
			return err
		})
	}
	err := group.Wait()
	return t.result(time.Since(start)), err
}
