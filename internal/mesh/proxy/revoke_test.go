package proxy

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyARequestThatOutlastsItsGraceIsEnded(t *testing.T) {
	for lasts, want := range map[time.Duration]bool{revokeGrace - time.Millisecond: false, revokeGrace + time.Millisecond: true} {
		synctest.Test(t, func(t *testing.T) {
			ended := make(chan struct{})
			revoked := make(chan struct{}, 1)
			a := &admission{began: time.Now(), ended: ended}
			time.AfterFunc(lasts, func() { close(ended) })
			time.Sleep(revokeGrace / 2)
			a.afterGrace(func() { revoked <- struct{}{} })
			time.Sleep(2 * revokeGrace)
			if got := len(revoked) > 0; got != want {
				t.Errorf("a request of %v: revoked is %v", lasts, got)
			}
		})
	}
}
