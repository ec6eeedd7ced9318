package telemetry

import (
	"fmt"
	"strings"
	"sync"
	"time"
	"unicode"

	metrics "github.com/hashicorp/go-metrics/compat"
	"github.com/hashicorp/go-metrics/compat/datadog"

	"muster/internal/lib/metric"
)

// The library's sinks drop what does not fit their queues, so a pusher pauses after each burst of gauges.
const (
	pushBurst = 256
	pushPause = 5 * time.Millisecond
)

// A pusher sends metrics to statsd, statsite and DogStatsD.
type pusher struct {
	naming   *naming
	hasNomad bool
	// totals holds what each counter of the sources stood at in the last call of pushPoints.
	totals map[string]float64

	mu      sync.RWMutex // guards the targets, which must not be written to once they are shut down
	targets []target
}

type target struct {
	form form
	sink metrics.MetricSink
}

func (p *pusher) add(t target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.targets = append(p.targets, t)
}

func (p *pusher) hasTargets() bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return len(p.targets) > 0
}

// openStatsd adds statsd and statsite, whose sinks connect in the background.
func (p *pusher) openStatsd() error {
	for scheme, address := range map[string]string{"statsd": p.naming.StatsdAddress, "statsite": p.naming.StatsiteAddress} {
		if address == "" {
			continue
		}
		sink, err := metrics.NewMetricSinkFromURL(scheme + "://" + address)
		if err != nil {
			return fmt.Errorf("telemetry.%s_address: %w", scheme, err)
		}
		p.add(target{asStatsd, sink})
	}
	return nil
}

// openDogStatsd fails if the address does not resolve.
func (p *pusher) openDogStatsd() error {
	sink, err := datadog.NewDogStatsdSink(p.naming.DogstatsdAddr, "")
	if err != nil {
		return fmt.Errorf("DogStatsD at %s: %w", p.naming.DogstatsdAddr, err)
	}
	sink.SetTags(p.naming.DogstatsdTags)
	p.add(target{asDogStatsd, sink})
	return nil
}

func (p *pusher) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.targets {
		if sink, ok := t.sink.(interface{ Shutdown() }); ok {
			sink.Shutdown()
		}
	}
	p.targets = nil
}

// push sends a sample to every target. That of a counter is an increase.
func (p *pusher) push(kind metric.Kind, name string, labels []metric.Label, sample metric.Sample) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, t := range p.targets {
		to := audience{form: t.form, consul: p.naming.hasConsul, nomad: p.hasNomad}
		p.naming.names(metric.Point{Name: name, Kind: kind, Labels: labels}, to, func(name string, labels []metric.Label) {
			t.send(kind, name, labels, sample)
		})
	}
}

func (t target) send(kind metric.Kind, name string, labels []metric.Label, sample metric.Sample) {
	key := []string{strings.Map(withoutSyntax, name)}
	safe := make([]metric.Label, len(labels))
	for i, label := range labels {
		safe[i] = metric.Label{Name: label.Name, Value: strings.Map(withoutSyntax, label.Value)}
	}
	switch kind {
	case metric.KindGauge:
		t.sink.SetGaugeWithLabels(key, float32(sample.Value), safe)
	case metric.KindCounter:
		t.sink.IncrCounterWithLabels(key, float32(sample.Value)*float32(sample.Count), safe)
	case metric.KindSummary:
		for range sample.Count {
			t.sink.AddSampleWithLabels(key, float32(sample.Value), safe)
		}
	}
}

// withoutSyntax replaces what would let a user's name end a tag or a line. The sinks replace only colons and spaces.
func withoutSyntax(c rune) rune {
	if c == '|' || c == ',' || unicode.IsControl(c) {
		return '_'
	}
	return c
}

// pushPoints sends the sources' gauges, and what their counters have gained. Only one goroutine may call it.
func (p *pusher) pushPoints(points []metric.Point) {
	totals := map[string]float64{}
	for i, point := range points {
		if i%pushBurst == pushBurst-1 {
			time.Sleep(pushPause)
		}
		value := point.Value
		if point.Kind == metric.KindCounter {
			key := string(metric.AppendKey(nil, point.Name, point.Labels))
			totals[key] = point.Value
			value -= p.totals[key]
			if value <= 0 {
				continue
			}
		}
		p.push(point.Kind, point.Name, point.Labels, metric.Sample{Value: value, Count: 1})
	}
	p.totals = totals
}
