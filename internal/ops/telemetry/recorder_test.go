package telemetry

import (
	"encoding/json"
	"math"
	"testing"
	"testing/synctest"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/lib/metric"
)

func newRecorder() *recorder {
	return &recorder{retention: retained, forward: func(metric.Kind, string, []metric.Label, metric.Sample) {}, byKey: map[string]*series{}}
}

func TestJSONIsAsTheLibraryShowsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		theirs, ours := metrics.NewInmemSink(interval, retained), newRecorder()
		m := &Metrics{started: time.Now()}
		both := metrics.FanoutSink{theirs, ours}
		for i := range 50 {
			both.SetGauge([]string{"up"}, 1)
			if i%17 < 6 {
				both.AddSampleWithLabels([]string{"api", "a b"}, float32(i%5), metric.Labels("path", "/v1/kv"))
				both.AddSample([]string{"raft"}, float32(i))
				both.IncrCounter([]string{"placed"}, float32(i%3))
			}
			displayed, _ := theirs.DisplayMetrics(nil, nil)
			want, _ := json.Marshal(displayed)
			began := m.lastInterval()
			if got, _ := json.Marshal(summaryOf(ours.read(began), began)); string(got) != string(want) {
				t.Fatalf("after %d s:\ngot  %s\nwant %s", i, got, want)
			}
			time.Sleep(time.Second)
		}
	})
}

func TestQuantilesCoverRecentSamplesAndTotalsLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRecorder()
		for i := 1; i <= 1000; i++ {
			r.AddSample([]string{"took"}, float32(i))
		}
		for q, got := range r.read(time.Time{})[0].history.quantiles {
			if math.Abs(got-1000*q) > 10*q {
				t.Errorf("quantile %v is %v", q, got)
			}
		}
		time.Sleep(3 * interval)
		if got := r.read(time.Time{})[0]; !math.IsNaN(got.history.quantiles[0.5]) || got.history.count != 1000 || got.Value != 500500 {
			t.Errorf("after a pause: %+v, %+v", got, got.history)
		}
	})
}

func TestRecordedSeriesAreBoundedAndLapse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRecorder()
		for i := range maxRecorded + 10 {
			r.IncrCounter([]string{"serf", "events", time.Duration(i).String()}, 1)
		}
		if len(r.byKey) != maxRecorded {
			t.Errorf("it holds %d series", len(r.byKey))
		}
		time.Sleep(retained + time.Second)
		r.expire()
		if len(r.byKey) != 0 {
			t.Errorf("%d series outlast the retention time", len(r.byKey))
		}
	})
}
