package decisions

import (
	"sync"

	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/api/guard"
	"muster/internal/lib/metric"
)

// A tally counts denials by effect and permission, of which there are a fixed few.
type tally struct {
	mu     sync.Mutex
	counts map[tallyKey]float64
}

type tallyKey struct{ effect, permission string }

func (k tallyKey) labels() []metric.Label {
	return metric.Labels("effect", k.effect, "permission", k.permission)
}

func (t *tally) add(d guard.Denial) {
	key := tallyKey{effect: string(d.Effect), permission: "none"}
	if len(d.Needs) > 0 {
		key.permission = string(d.Needs[0].Permission)
	}
	metrics.IncrCounterWithLabels([]string{"acl", "denials"}, 1, key.labels())
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[tallyKey]float64{}
	}
	t.counts[key]++
}

// Metrics gives the denials since the agent started. Unlike acl.denials, these totals do not lapse while there are none.
func (l *Log) Metrics(set *metric.Set) {
	l.tally.mu.Lock()
	defer l.tally.mu.Unlock()
	for key, count := range l.tally.counts {
		set.Counter("muster.acl.denials_total", count, key.labels()...)
	}
}
