package wait

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestABackoffDoublesUpToItsLimitAndStartsAgainAfterAReset(t *testing.T) {
	b := NewBackoff(time.Second, 5*time.Second)
	got := []time.Duration{b.Next(), b.Next(), b.Next(), b.Next(), b.Next()}
	b.Reset()
	got = append(got, b.Next())
	want := []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 5 * time.Second, 5 * time.Second, time.Second}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestJitterStaysWithinHalfOfThePause(t *testing.T) {
	b := NewBackoff(time.Second, time.Second).WithJitter()
	seen := map[time.Duration]bool{}
	for range 100 {
		pause := b.Next()
		if pause < time.Second/2 || pause > 3*time.Second/2 {
			t.Fatalf("a pause of %v", pause)
		}
		seen[pause] = true
	}
	if len(seen) == 1 {
		t.Error("every pause was the same")
	}
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if !Sleep(ctx, time.Second) {
			t.Error("a short sleep was cut off")
		}
		began := time.Now()
		if Sleep(ctx, time.Hour) || time.Since(began) != 59*time.Second {
			t.Errorf("a long sleep ended after %v", time.Since(began))
		}
	})
}
