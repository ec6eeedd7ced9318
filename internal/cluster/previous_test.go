package cluster

import (
	"io"
	"log"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/hashicorp/serf/serf"
)

func TestReadingWhatSerfRemembers(t *testing.T) {
	dir, done := t.TempDir(), make(chan struct{})
	passed := make(chan serf.Event)
	events, snapshotter, err := serf.NewSnapshotter(filepath.Join(dir, "remote.snapshot"), 1<<20, false, log.New(io.Discard, "", 0), new(serf.LamportClock), passed, done)
	if err != nil {
		t.Fatal(err)
	}
	for i, step := range []struct {
		kind serf.EventType
		name string
	}{
		{serf.EventMemberJoin, "self"}, {serf.EventMemberJoin, "a b"}, {serf.EventMemberJoin, "failed"}, {serf.EventMemberFailed, "failed"},
		{serf.EventMemberLeave, "back"}, {serf.EventMemberJoin, "back"},
	} {
		go func() {
			events <- serf.MemberEvent{Type: step.kind, Members: []serf.Member{{Name: step.name, Addr: net.IPv6loopback, Port: uint16(i)}}}
		}()
		<-passed
	}
	close(done)
	snapshotter.Wait()
	got, err := readPreviousMembers(GossipConfig{Dir: dir, NodeName: "self", WAN: true})
	if want := (PreviousMembers{Alive: []string{"[::1]:1", "[::1]:5"}, Gone: []string{"failed"}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestSerfRecordsALeave(t *testing.T) {
	config := poolConfig("alpha", "1")
	config.Dir = t.TempDir()
	config.RejoinAfterLeave = true // or serf itself might drop the members from the file
	alpha := openPool(t, config)
	bravo := openPool(t, poolConfig("bravo", "2"))
	check(t, join(alpha, bravo))
	awaitStatus(t, alpha, "bravo", serf.StatusAlive)
	check(t, alpha.Close()) // which waits until bravo is in the file
	alpha = openPool(t, config)
	check(t, alpha.Leave())
	check(t, alpha.Close())
	for rejoin, want := range map[bool][]string{true: {bravo.Addr()}, false: nil} {
		config.RejoinAfterLeave = rejoin
		if got, err := readPreviousMembers(config); err != nil || !slices.Equal(got.Alive, want) {
			t.Errorf("with rejoin_after_leave=%v: got %+v, %v; want %q", rejoin, got, err, want)
		}
	}
}

func FuzzPreviousMembers(f *testing.F) {
	f.Add("alive: a 192.0.2.1:1\nnot-alive: self\nclock: 3\nleave\nalive: b 19")
	f.Fuzz(func(t *testing.T, text string) {
		if r := parsePreviousMembers(text, GossipConfig{NodeName: "self"}); slices.Contains(r.Alive, "") || slices.Contains(r.Gone, "self") {
			t.Errorf("got %+v", r)
		}
	})
}
