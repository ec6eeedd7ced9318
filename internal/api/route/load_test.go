package route

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/acl"
)

func shed(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Status == http.StatusServiceUnavailable
}

func TestTheGateShedsWhatCannotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate()
		for range cap(g.slots) {
			if err := g.enter(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		var waiters sync.WaitGroup
		outcomes := make(chan error, maxQueuedLists)
		for range maxQueuedLists {
			waiters.Go(func() { outcomes <- g.enter(t.Context()) })
		}
		synctest.Wait()
		if began := time.Now(); !shed(g.enter(t.Context())) || time.Since(began) > 0 {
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

func TestASharedReplyCountsOnceAgainstSlowReaders(t *testing.T) {
	g, shared := newGate(), &answer{body: make([]byte, 600)}
	g.maxUnsent = 1000
	first, second := g.hold(shared), g.hold(shared)
	if err := g.enter(t.Context()); err != nil {
		t.Fatal(err)
	}
	defer g.hold(&answer{body: make([]byte, 600)})()
	if first(); !shed(g.enter(t.Context())) {
		t.Error("1,200 bytes wait, and a list was admitted")
	}
	if second(); g.enter(t.Context()) != nil {
		t.Error("600 bytes wait, and a list was refused")
	}
}

func TestTheCacheDropsWhatNobodyAsksFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(maxCacheBytes)
		get := func(key string) bool {
			_, hit, _ := c.get(key, 1, Caller{Authorizer: acl.Unrestricted}, func() (*answer, error) { return new(answer), nil })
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

func TestPassedRepliesMustFitTheBudget(t *testing.T) {
	g := newGate()
	g.maxUnsent = passedShare << 20
	alone, err := g.reserve(2 << 20)
	if err != nil {
		t.Fatalf("a reply that is alone: %v", err)
	}
	if _, err := g.reserve(largeReply + 1); !shed(err) {
		t.Errorf("a large reply past the budget: %v", err)
	}
	if _, err := g.reserve(largeReply); err != nil {
		t.Errorf("a small reply: %v", err)
	}
	if alone(); g.unsent.Load() != 0 {
		t.Errorf("%d bytes still count", g.unsent.Load())
	}
}
