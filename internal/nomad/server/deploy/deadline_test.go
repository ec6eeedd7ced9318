package deploy

import (
	"testing"
	"time"
)

func TestADeadlineThatPassedUnheardWaitsForTheNodes(t *testing.T) {
	elected := time.Unix(1000, 0)
	for name, c := range map[string]struct {
		due, now time.Time
		want     bool
	}{
		"no deadline":                       {time.Time{}, elected.Add(time.Hour), false},
		"not yet due":                       {elected.Add(time.Minute), elected.Add(time.Second), false},
		"missed under this leader":          {elected.Add(time.Second), elected.Add(2 * time.Second), true},
		"passed without a leader":           {elected.Add(-time.Hour), elected.Add(reportGrace), false},
		"passed, and the nodes stay silent": {elected.Add(-time.Hour), elected.Add(reportGrace + time.Second), true},
	} {
		if got := overdue(c.due, elected, c.now); got != c.want {
			t.Errorf("%s: overdue is %v, want %v", name, got, c.want)
		}
	}
}
