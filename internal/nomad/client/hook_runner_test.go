package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/lib/wait"
)

// hookLog records what the hooks of a test do, in order.
type hookLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *hookLog) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line)
}

// want compares the lines since the last call.
func (l *hookLog) want(t *testing.T, want ...string) {
	t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Equal(l.lines, want) {
		t.Errorf("the hooks did\n%q, want\n%q", l.lines, want)
	}
	l.lines = nil
}

// A loggingHook logs each step, and fails it if err is set.
type loggingHook struct {
	name  string
	log   *hookLog
	err   error
	setUp func(context.Context, *hookScope) // also called by prestart and resume, if set
}

func (h *loggingHook) step(name string) error {
	h.log.add(name + " " + h.name)
	return h.err
}

func (h *loggingHook) setUpStep(ctx context.Context, name string, scope *hookScope) error {
	err := h.step(name)
	if h.setUp != nil {
		h.setUp(ctx, scope)
	}
	return err
}

func (h *loggingHook) prestart(ctx context.Context, scope *hookScope) error {
	return h.setUpStep(ctx, "prestart", scope)
}

func (h *loggingHook) resume(ctx context.Context, scope *hookScope) error {
	return h.setUpStep(ctx, "resume", scope)
}

func (h *loggingHook) restore() error           { return h.step("restore") }
func (h *loggingHook) update()                  { _ = h.step("update") }
func (h *loggingHook) poststop(context.Context) { _ = h.step("poststop") }
func (h *loggingHook) destroy() error           { return h.step("destroy") }

// workInBackground makes the hook one that is set up once, and works until it is stopped.
func (h *loggingHook) workInBackground() {
	h.setUp = func(_ context.Context, scope *hookScope) {
		scope.background(func(ctx context.Context) {
			<-ctx.Done()
			h.log.add("stopped " + h.name)
		})
		scope.markDone()
	}
}

func threeHooks(t *testing.T) (r *hookRunner, log *hookLog, a, b, c *loggingHook) {
	log = new(hookLog)
	a = &loggingHook{name: "a", log: log}
	b = &loggingHook{name: "b", log: log}
	c = &loggingHook{name: "c", log: log}
	r = newHookRunner(t.Context(), []hook{a, b, c}, log.add)
	t.Cleanup(r.stop)
	return r, log, a, b, c
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got error %v, want %v", got, want)
	}
}

var errHook = errors.New("the hook failed")

func TestHooksAreSetUpInOrderAndUndoneInReverse(t *testing.T) {
	r, log, _, b, _ := threeHooks(t)
	b.workInBackground()
	wantError(t, r.prestart(t.Context()), nil)
	log.want(t, "prestart a", "prestart b", "prestart c")
	r.update()
	log.want(t, "update a", "update b", "update c")
	r.poststop(t.Context())
	log.want(t, "poststop c", "stopped b", "poststop b", "poststop a")
	wantError(t, r.destroy(), nil)
	log.want(t, "destroy c", "destroy b", "destroy a")
}

func TestAHookThatIsDoneWorksAcrossRunsUntilItIsStopped(t *testing.T) {
	r, log, a, _, c := threeHooks(t)
	a.workInBackground()
	c.workInBackground()
	wantError(t, r.prestart(t.Context()), nil)
	wantError(t, r.prestart(t.Context()), nil)
	log.want(t, "prestart a", "prestart b", "prestart c", "prestart b")
	r.stop()
	wantError(t, r.prestart(t.Context()), nil)
	log.want(t, "stopped c", "stopped a", "prestart a", "prestart b", "prestart c")
}

func TestAHookCanHaveTheLaterOnesRunAgain(t *testing.T) {
	r, log, a, b, c := threeHooks(t)
	a.workInBackground()
	c.workInBackground()
	wantError(t, r.prestart(t.Context()), nil)
	log.want(t, "prestart a", "prestart b", "prestart c")
	b.setUp = func(_ context.Context, scope *hookScope) { scope.stopLaterHooks() }
	wantError(t, r.prestart(t.Context()), nil)
	log.want(t, "prestart b", "stopped c", "prestart c")
}

func TestAFailureHalfWayEndsTheSetUpWhichCanBeTriedAgainOrUndone(t *testing.T) {
	r, log, a, b, _ := threeHooks(t)
	a.workInBackground()
	b.workInBackground()
	b.err = errHook
	wantError(t, r.prestart(t.Context()), errHook)
	log.want(t, "prestart a", "prestart b", "stopped b")
	wantError(t, r.prestart(t.Context()), errHook)
	log.want(t, "prestart b", "stopped b")
	r.poststop(t.Context())
	log.want(t, "poststop c", "poststop b", "stopped a", "poststop a")
	wantError(t, r.destroy(), errHook)
	log.want(t, "destroy c", "destroy b")
}

func TestANewAgentRestoresAndResumesHooksWithoutSettingThemUpAgain(t *testing.T) {
	r, log, a, b, _ := threeHooks(t)
	a.err = errHook
	wantError(t, r.restore(), errHook)
	log.want(t, "restore a", "restore b", "restore c")
	a.err = nil
	b.workInBackground()
	wantError(t, r.resume(t.Context()), nil)
	log.want(t, "resume a", "resume b", "resume c")
	wantError(t, r.prestart(t.Context()), nil)
	log.want(t, "prestart a", "prestart c")
	r.poststop(t.Context())
	log.want(t, "poststop c", "stopped b", "poststop b", "poststop a")
}

func TestTheSetUpWaitsForParallelWorkAndEndsItOnAFailure(t *testing.T) {
	for _, failure := range []error{nil, errHook} {
		synctest.Test(t, func(t *testing.T) {
			r, log, a, _, c := threeHooks(t)
			c.err = failure
			a.setUp = func(ctx context.Context, scope *hookScope) {
				scope.inParallel(func() { log.add(fmt.Sprint("finished: ", wait.Sleep(ctx, time.Minute))) })
			}
			wantError(t, r.prestart(t.Context()), failure)
			log.want(t, "prestart a", "prestart b", "prestart c", fmt.Sprint("finished: ", failure == nil))
		})
	}
}

func TestAHookSaysOnceWhatItIsWaitingFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, log, _, b, _ := threeHooks(t)
		b.setUp = func(ctx context.Context, scope *hookScope) {
			limited, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			wantError(t, scope.retry(limited, func() error { return errHook }), context.DeadlineExceeded)
		}
		wantError(t, r.prestart(t.Context()), nil)
		log.want(t, "prestart a", "prestart b", "Waiting: the hook failed", "prestart c")
	})
}
