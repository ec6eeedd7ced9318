package stream

import (
	"errors"
	"testing"
)

func publish(b *Broker, from, to uint64, each int) {
	events := make([]event, each)
	for index := from; index <= to; index++ {
		b.add([]frame{{index, events}})
	}
}

func TestWhereASubscriberStarts(t *testing.T) {
	b := New(nil, EventSettings{Replay: 5})
	publish(b, 1, 10, 1)
	for asked, want := range map[uint64]uint64{0: 6, 3: 6, 8: 8, 10: 10, 1 << 63: 0} {
		c, forgotten, _ := b.subscribe(asked)
		if f, _, err := c.read(); f.index != want || forgotten != 5 || err != nil {
			t.Errorf("from %d: got %d, %d forgotten, %v; want %d", asked, f.index, forgotten, err, want)
		}
	}
}

func TestOnlyASlowSubscriberIsCutOff(t *testing.T) {
	for each, frames := range map[int]uint64{1: maxLag + 1, maxEvents / 8: 9, maxEvents + 1: 2} {
		b := New(nil, EventSettings{Replay: 0})
		slow, _, _ := b.subscribe(0)
		quick, _, _ := b.subscribe(0)
		for index := uint64(1); index <= frames; index++ {
			publish(b, index, index, each)
			if f, _, err := quick.read(); f.index != index || err != nil {
				t.Fatalf("got %d, %v; want %d", f.index, err, index)
			}
		}
		if _, _, err := slow.read(); !errors.Is(err, errTooSlow) || uint64(len(b.frames)) != frames-1 {
			t.Errorf("frames of %d: %v with %d held", each, err, len(b.frames))
		}
	}
}
