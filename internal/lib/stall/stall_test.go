package stall

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAStallAndItsRecoveryDoNotCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Clock
		stop := c.Start()
		began := c.Now()
		time.Sleep(time.Minute)
		if got := c.Now().Sub(began); got != time.Minute || c.Recovering() {
			t.Fatalf("a minute without a stall counts as %v", got)
		}
		for stalled, want := range map[time.Duration]time.Duration{2 * time.Second: 4 * time.Second, time.Hour: time.Hour + maxRecovery} {
			synctest.Wait()
			before := c.Lost()
			c.setLast(time.Now().Add(-stalled))
			if got := c.Lost() - before; got != want || !c.Recovering() {
				t.Errorf("a stall of %v loses %v, want %v", stalled, got, want)
			}
			time.Sleep(maxRecovery)
			if c.Recovering() {
				t.Errorf("the recovery from a stall of %v does not end", stalled)
			}
		}
		stop()
		before := c.Lost()
		time.Sleep(time.Minute)
		if c.Lost() != before {
			t.Error("a stopped clock found a stall")
		}
	})
}
