package route

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/acl"
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
)

func shed(err error) bool {
	e, ok := errors.AsType[*wire.Error](err)
	return ok && e.Status == http.StatusServiceUnavailable
}

func TestTheListLimiterShedsWhatCannotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newListLimiter(new(link.ReplyBudget))
		for range cap(g.slots) {
			if err := g.acquire(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		var waiters sync.WaitGroup
		outcomes := make(chan error, maxQueuedLists)
		for range maxQueuedLists {
			waiters.Go(func() { outcomes <- g.acquire(t.Context()) })
		}
		synctest.Wait()
		if began := time.Now(); !shed(g.acquire(t.Context())) || time.Since(began) > 0 {
			t.Error("a full queue must refuse at once")
		}
		<-g.slots
		if err := <-outcomes; err != nil {
			t.Errorf("a free slot went to nobody: %v", err)
		}
		if waiters.Wait(); !shed(<-outcomes) || g.queued.Load() != 0 {
			t.Errorf("%d still count as queued", g.queued.Load())
		}
	})
}

func TestNoListIsBuiltWhileTooManyRepliesAreUnsent(t *testing.T) {
	unsent := &link.ReplyBudget{Limit: 1000}
	lists := newListLimiter(unsent)
	release := unsent.Hold(&link.Body{Bytes: make([]byte, 1200)})
	if !shed(lists.acquire(t.Context())) {
		t.Error("1,200 bytes wait, and a list was admitted")
	}
	release()
	if err := lists.acquire(t.Context()); err != nil {
		t.Errorf("nothing waits: %v", err)
	}
}

func TestTheCacheDropsWhatNobodyAsksFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(maxCacheBytes)
		get := func(key string) bool {
			_, hit, _ := c.get(key, 1, guard.Caller{Authorizer: acl.Unrestricted}, func() (*answer, error) { return new(answer), nil })
			return hit
		}
		get("idle")
		for i := range 10 {
			if get("busy") != (i > 0) {
				t.Errorf("a reply in use was dropped after %d s", i)
			}
			time.Sleep(time.Second)
		}
		if get("idle") {
			t.Error("an idle reply was kept")
		}
		time.Sleep(2 * maxCacheIdle)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.bytes != 0 || c.ageing {
			t.Errorf("an idle cache holds %d bytes, and its timer is set: %v", c.bytes, c.ageing)
		}
	})
}
