package telemetry

import (
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
)

func TestTimingsShowAsTheLibraryShowsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		theirs, rest := metrics.NewInmemSink(interval, retained), metrics.NewInmemSink(interval, retained)
		ours := &samples{MetricSink: rest, byKey: map[string]*series{}}
		both := metrics.FanoutSink{theirs, ours}
		for i := range 50 {
			both.SetGauge([]string{"up"}, 1)
			if i%17 < 6 {
				both.AddSampleWithLabels([]string{"api", "a b"}, float32(i%5), []metrics.Label{{Name: "path", Value: "/v1/kv"}})
				both.AddSample([]string{"raft"}, float32(i))
			}
			displayed, _ := theirs.DisplayMetrics(nil, nil)
			want, _ := json.Marshal(displayed)
			displayed, _ = rest.DisplayMetrics(nil, nil)
			if got, _ := json.Marshal(ours.withTimings(displayed)); string(got) != string(want) {
				t.Fatalf("after %d s:\ngot  %s\nwant %s", i, got, want)
			}
			time.Sleep(time.Second)
		}
	})
}
