package dns

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/wire"
)

func TestSlowServersDelayOneQueryAndStillRenewTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		token := acl.Secret("first")
		s := NewStale(NewRemote(&link.Link{}, false, func() (acl.Secret, string) { return token, "dns" }))
		// ask looks up a name at servers that take so long to give that answer.
		ask := func(delay time.Duration, answer string, refusal error) (got string, took time.Duration) {
			began := time.Now()
			fetch := func(ctx context.Context, _ Request, _ string) (string, error) {
				select {
				case <-time.After(delay):
					return answer, refusal
				case <-ctx.Done():
					return "", ctx.Err()
				}
			}
			got, _ = fetchOrLast(t.Context(), s, Request{Freshness: Freshness{AllowStale: true}}, "node", "a", fetch, countNonZero)
			return got, time.Since(began)
		}
		want := func(step string, delay time.Duration, answer, wanted string, wait time.Duration) {
			t.Helper()
			if got, took := ask(delay, answer, nil); got != wanted || took != wait {
				t.Errorf("%s: got %q after %v, want %q after %v", step, got, took, wanted, wait)
			}
		}
		const slow, never = 2 * serverTimeout, time.Hour
		want("with no earlier answer", slow, "one", "one", slow)
		want("with quick servers", 0, "two", "two", 0)
		want("with slow servers", slow, "three", "two", serverTimeout)
		want("while they are being asked", slow, "three", "two", 0)
		time.Sleep(maxWait)
		want("once they have answered", never, "", "three", serverTimeout)
		time.Sleep(2 * maxWait)

		token = "second"
		want("with another token", never, "", "", maxWait)
		token = "first"
		ask(0, "", wire.Errorf(http.StatusForbidden, "ACL not found"))
		want("after a refusal", never, "", "", maxWait)
	})
}
