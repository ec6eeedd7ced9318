package client

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

func TestAttemptsAreCountedPerInterval(t *testing.T) {
	const never = -1
	for mode, failures := range map[string][]struct{ at, wait time.Duration }{
		"fail":  {{0, 4}, {10, 4}, {61, 4}, {70, 4}, {80, never}},
		"delay": {{0, 4}, {10, 4}, {20, 40}, {61, 4}},
	} {
		policy := &api.RestartPolicy{Mode: &mode, Attempts: new(2), Delay: new(4 * time.Second), Interval: new(time.Minute)}
		var a restartTracker
		for _, f := range failures {
			delay, reason, again := a.next(policy, time.Unix(int64(f.at), 0))
			if least := f.wait * time.Second; again != (f.wait != never) || again && (delay < least || delay > least+time.Second) {
				t.Errorf("%s, at %d s: again = %v after %v (%s), want a wait of %d s", mode, f.at, again, delay, reason, f.wait)
			}
		}
	}
}
