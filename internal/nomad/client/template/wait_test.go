package template

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

func TestATemplatesWaitKeepsWithinTheOperatorsBounds(t *testing.T) {
	for _, c := range []struct {
		settings Settings
		own      *api.WaitConfig
		want     Wait
	}{
		{Settings{}, nil, Wait{}},
		{Settings{Wait: Wait{Min: 5}}, nil, Wait{5, 20}},
		{Settings{Wait: Wait{5, 6}}, &api.WaitConfig{Min: new(time.Duration(1)), Max: new(time.Duration(90))}, Wait{1, 90}},
		{Settings{WaitBounds: Wait{2, 50}}, &api.WaitConfig{Min: new(time.Duration(1)), Max: new(time.Duration(90))}, Wait{2, 50}},
	} {
		if got := (&Set{Settings: c.settings}).waitOf(&api.Template{Wait: c.own}); got != c.want {
			t.Errorf("%+v gives %v, want %v", c, got, c.want)
		}
	}
}

func TestAChangeWaitsForQuietButNotForEver(t *testing.T) {
	q := query{call: "x"}
	f := &file{rendered: true, wait: Wait{5 * time.Second, 12 * time.Second}, seen: map[query]*reply{q: {}}}
	if _, stale := f.due(f.seen); stale {
		t.Error("it is due with no change")
	}
	for _, change := range []struct{ at, due int64 }{{100, 105}, {104, 109}, {108, 112}, {111, 112}} {
		if due, stale := f.due(map[query]*reply{q: {arrived: time.Unix(change.at, 0)}}); !stale || due.Unix() != change.due {
			t.Errorf("after a change at %d it is due at %d, want %d", change.at, due.Unix(), change.due)
		}
	}
}
