// Package metric has the two ways in which a feature measures itself.
//
// What can be read off the state is added to a Set when somebody asks, so it costs nothing until then and goes
// away with its subject. What happens in a request goes to a Counter or a Timer, which take no lock and do not allocate.
//
// A name has dots between its parts, and its first part says who is served it: "consul" and "nomad" stand for
// that API, and "muster" for both. Any other name is served under each API's prefix.
package metric

import metrics "github.com/hashicorp/go-metrics/compat"

// A Label tells apart the series of one name.
type Label = metrics.Label

// Labels pairs up names and values.
func Labels(namesAndValues ...string) []Label {
	labels := make([]Label, len(namesAndValues)/2)
	for i := range labels {
		labels[i] = Label{Name: namesAndValues[2*i], Value: namesAndValues[2*i+1]}
	}
	return labels
}

// A Kind is the type of a series.
type Kind uint8

// The kinds.
const (
	KindGauge Kind = iota
	KindCounter
	KindSummary
)

// A Point is the present value of one series. That of a counter is its total.
type Point struct {
	Name   string
	Kind   Kind
	Value  float64
	Labels []Label // shared between points, and never modified
}

// MaxPoints is how many points a Set holds.
const MaxPoints = 200_000

// A Set gathers points. The zero Set is empty.
type Set struct {
	Points []Point
	// Dropped counts the points that came after MaxPoints.
	Dropped int
}

// Gauge adds a value that can rise and fall.
func (s *Set) Gauge(name string, value float64, labels ...Label) {
	s.add(Point{name, KindGauge, value, labels})
}

// Flag adds a gauge that is 1 or 0.
func (s *Set) Flag(name string, set bool, labels ...Label) {
	if set {
		s.Gauge(name, 1, labels...)
	} else {
		s.Gauge(name, 0, labels...)
	}
}

// Counter adds a total that only rises.
func (s *Set) Counter(name string, total float64, labels ...Label) {
	s.add(Point{name, KindCounter, total, labels})
}

func (s *Set) add(p Point) {
	if len(s.Points) >= MaxPoints {
		s.Dropped++
		return
	}
	s.Points = append(s.Points, p)
}

// AppendKey appends a text that no other series has.
func AppendKey(key []byte, name string, labels []Label) []byte {
	key = append(key, name...)
	for _, label := range labels {
		key = append(key, 0)
		key = append(key, label.Name...)
		key = append(key, '=')
		key = append(key, label.Value...)
	}
	return key
}
