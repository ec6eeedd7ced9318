package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"

	"muster/internal/api/route"
)

// A disk takes room bytes, and makes writes wait while stuck is open.
type disk struct {
	stuck chan struct{}

	mu   sync.Mutex
	room int
	text bytes.Buffer
}

func (d *disk) Write(p []byte) (int, error) {
	if d.stuck != nil {
		<-d.stuck
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	n, _ := d.text.Write(p[:min(len(p), d.room)])
	if d.room -= n; n < len(p) {
		return n, errors.New("no space left")
	}
	return n, nil
}

func (*disk) Close() error { return nil }

func (d *disk) String() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.text.String()
}

func (d *disk) count() (requests, dropped, broken int) {
	for text := range strings.Lines(d.String()) {
		var line Line
		if json.Unmarshal([]byte(text), &line) != nil {
			broken++
		} else if dropped += int(line.Dropped); line.Dropped == 0 {
			requests++
		}
	}
	return requests, dropped, broken
}

const plenty = 1 << 30

func start(d *disk) (l *Log, warnings *disk) {
	warnings = &disk{room: plenty}
	return New(d, hclog.New(&hclog.LoggerOptions{Output: warnings})), warnings
}

func send(l *Log, n int) {
	for range n {
		l.Audit(route.AuditEvent{Method: "GET", Path: "/v1/kv/a", Status: 200})
	}
	synctest.Wait()
}

func TestAStuckDiskDropsLinesAndSaysHowMany(t *testing.T) {
	sink := metrics.NewInmemSink(time.Hour, time.Hour)
	if _, err := metrics.NewGlobal(&metrics.Config{FilterDefault: true}, sink); err != nil {
		t.Fatal(err)
	}
	synctest.Test(t, func(t *testing.T) {
		d := &disk{stuck: make(chan struct{}), room: plenty}
		l, warnings := start(d)
		send(l, 1)
		send(l, maxQueued+7)
		time.Sleep(warnInterval + time.Second)
		if counted := sink.Data()[0].Counters["audit.dropped"]; counted.Sum != 7 || !strings.Contains(warnings.String(), "count=7") {
			t.Errorf("counted %v, and warned %q", counted, warnings)
		}
		close(d.stuck)
		if err := l.Close(); err != nil {
			t.Error(err)
		}
		if requests, dropped, broken := d.count(); requests != maxQueued+1 || dropped != 7 || broken != 0 {
			t.Errorf("%d requests, %d dropped, %d broken", requests, dropped, broken)
		}
	})
}

func TestAFullDiskSpoilsOnlyTheLineThatItCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{room: 10}
		l, warnings := start(d)
		send(l, 3)
		d.room = plenty
		send(l, 2)
		if err := l.Close(); err != nil || strings.Count(warnings.String(), "no space left") != 1 || !strings.Contains(warnings.String(), "count=3") {
			t.Errorf("got %v, and %q", err, warnings)
		}
		if requests, dropped, broken := d.count(); requests != 2 || dropped != 3 || broken != 1 {
			t.Errorf("the file holds %s", d)
		}
	})
}

func TestCloseGivesUpOnAStuckDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &disk{stuck: make(chan struct{}), room: plenty}
		defer close(d.stuck)
		l, _ := start(d)
		send(l, 3)
		if err := l.Close(); err == nil || !strings.Contains(err.Error(), "2 lines") {
			t.Errorf("got %v", err)
		}
		send(l, 1) // a websocket's handler may outlast the listener
	})
}
