package telemetry

import (
	"slices"
	"strings"
	"time"

	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"muster/internal/lib/metric"
)

// A summary is the JSON form. It is go-metrics' own, except that a gauge is exact enough for a time or a count of bytes.
type summary struct {
	Timestamp         string
	Gauges            []gaugeValue
	Points            []metrics.PointValue
	Counters, Samples []metrics.SampledValue
}

type gaugeValue struct {
	Name   string
	Value  float64
	Labels map[string]string
}

// summaryOf shows the gauges as they are, and the counters and timings of the interval that began at began.
func summaryOf(readings []reading, began time.Time) summary {
	s := summary{
		Timestamp: began.UTC().String(), Gauges: []gaugeValue{}, Points: []metrics.PointValue{},
		Counters: []metrics.SampledValue{}, Samples: []metrics.SampledValue{},
	}
	slices.SortStableFunc(readings, func(a, b reading) int { return strings.Compare(a.Name, b.Name) })
	for _, r := range readings {
		switch {
		case r.Kind == metric.KindGauge:
			s.Gauges = append(s.Gauges, gaugeValue{r.Name, r.Value, labelMap(r.Labels)})
		case r.history == nil: // only its total is known
			total := window{count: 1, sum: r.Value, squares: r.Value * r.Value, lowest: r.Value, greatest: r.Value}
			s.Counters = append(s.Counters, sampledValue(r.Point, total))
		case r.history.window.count == 0:
		case r.Kind == metric.KindCounter:
			s.Counters = append(s.Counters, sampledValue(r.Point, r.history.window))
		default:
			s.Samples = append(s.Samples, sampledValue(r.Point, r.history.window))
		}
	}
	return s
}

func sampledValue(p metric.Point, w window) metrics.SampledValue {
	all := &metrics.AggregateSample{Count: w.count, Rate: w.sum / interval.Seconds(), Sum: w.sum, SumSq: w.squares, Min: w.lowest, Max: w.greatest}
	value := metrics.SampledValue{Name: p.Name, AggregateSample: all, Mean: all.Mean(), DisplayLabels: labelMap(p.Labels)}
	if deviation := all.Stddev(); deviation > 0 { // rounding can make that of equal samples NaN
		value.Stddev = deviation
	}
	return value
}

func labelMap(labels []metric.Label) map[string]string {
	byName := make(map[string]string, len(labels))
	for _, label := range labels {
		byName[label.Name] = label.Value
	}
	return byName
}

// A scrape is a prometheus.Collector of one request's readings.
type scrape []reading

// Describe describes nothing, which lets a collector's metrics come and go.
func (scrape) Describe(chan<- *prometheus.Desc) {}

func underscore(c rune) rune {
	if strings.ContainsRune(" .=-/", c) {
		return '_'
	}
	return c
}

func (s scrape) Collect(to chan<- prometheus.Metric) {
	for _, r := range s {
		name := strings.Map(underscore, r.Name)
		desc := prometheus.NewDesc(name, name, nil, labelMap(r.Labels))
		var m prometheus.Metric
		var err error
		switch r.Kind {
		case metric.KindGauge:
			m, err = prometheus.NewConstMetric(desc, prometheus.GaugeValue, r.Value)
		case metric.KindCounter:
			m, err = prometheus.NewConstMetric(desc, prometheus.CounterValue, r.Value)
		case metric.KindSummary:
			m, err = prometheus.NewConstSummary(desc, r.history.count, r.Value, r.history.quantiles)
		}
		if err != nil {
			m = prometheus.NewInvalidMetric(desc, err)
		}
		to <- m
	}
}

// gathered is a prometheus.Gatherer of what has been gathered already.
type gathered []*dto.MetricFamily

func (g gathered) Gather() ([]*dto.MetricFamily, error) { return g, nil }
