package telemetry

import (
	"slices"
	"testing"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/lib/metric"
)

func TestASourcesCounterIsPushedAsItsIncrease(t *testing.T) {
	sink := metrics.NewInmemSink(time.Hour, 2*time.Hour)
	p := &pusher{naming: &naming{Settings: DefaultSettings}, hasNomad: true}
	p.add(target{asStatsd, sink})
	for _, total := range []float64{2, 2, 5} {
		p.pushPoints([]metric.Point{{Name: "nomad.client.allocs.restart", Kind: metric.KindCounter, Value: total}})
	}
	var got []float64
	for _, interval := range sink.Data() {
		for _, counter := range interval.Counters {
			got = append(got, counter.Min, counter.Max)
		}
	}
	if got = slices.Compact(got); !slices.Equal(got, []float64{2, 3}) {
		t.Errorf("pushed %v", got)
	}
}
