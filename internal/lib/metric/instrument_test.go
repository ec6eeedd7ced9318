package metric

import (
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

// drained returns how many samples Drain has of that name, and their sum.
func drained(name string) (count int, sum float64) {
	Drain(func(_ Kind, other string, _ []Label, sample Sample) {
		if other == name {
			count += sample.Count
			sum += sample.Value * float64(sample.Count)
		}
	})
	return count, sum
}

func TestABucketIsCloseToWhatItHolds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		nanoseconds := max(random.Uint64N(longest+1)>>random.IntN(durationBits), 1)
		bucket := bucketOf(nanoseconds)
		if bucket >= bucketCount || math.Abs(middleOf(bucket)/float64(nanoseconds)-1) > maxCorrection {
			t.Fatalf("%d ns is in bucket %d, whose middle is %v", nanoseconds, bucket, middleOf(bucket))
		}
	}
}

func TestATimerKeepsTheCountAndTheSum(t *testing.T) {
	timer := Timer{Name: t.Name()}
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for i := range 1000 {
				timer.Observe(time.Duration(i+1) * time.Millisecond)
			}
		})
	}
	writers.Wait()
	if count, sum := drained(timer.Name); count != 4000 || math.Abs(sum-4*500500) > 0.001 {
		t.Errorf("%d samples add up to %v", count, sum)
	}
	timer.Observe(-time.Second)
	timer.Observe(math.MaxInt64)
	if count, _ := drained(timer.Name); count != 2 {
		t.Errorf("%d samples after a drain and two extremes", count)
	}
}

func TestCountersOfOneNameAddUpAndDoNotAllocate(t *testing.T) {
	first, second, timer := Counter{Name: t.Name()}, Counter{Name: t.Name()}, Timer{Name: "other"}
	allocations := testing.AllocsPerRun(9, func() {
		first.Add()
		second.Add()
		timer.Observe(time.Millisecond)
	})
	if count, _ := drained(first.Name); count != 20 || allocations != 0 {
		t.Errorf("counted %d, with %v allocations", count, allocations)
	}
}

func TestASetIsBounded(t *testing.T) {
	var set Set
	for range MaxPoints + 3 {
		set.Gauge("a", 1)
	}
	if len(set.Points) != MaxPoints || set.Dropped != 3 {
		t.Errorf("%d points, and %d dropped", len(set.Points), set.Dropped)
	}
}

// BenchmarkRequest records what a key write does, which is the most of any request.
func BenchmarkRequest(b *testing.B) {
	all, operation := Timer{Name: "all"}, Timer{Name: "operation"}
	sent, served := Counter{Name: "sent"}, Counter{Name: "served"}
	b.ReportAllocs()
	b.RunParallel(func(pb *testing.PB) {
		for took := time.Duration(0); pb.Next(); took = (took + 997) % time.Millisecond {
			all.Observe(took)
			sent.Add()
			served.Add()
			operation.Observe(took)
		}
	})
}
