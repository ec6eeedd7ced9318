package reconcile

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"

	"muster/internal/consul/catalog"
	"muster/internal/ops/member"
	"muster/internal/store"
)

// A memoryLog is a store.Log without Raft, which counts its writes.
type memoryLog struct {
	*store.Store
	mu     sync.Mutex
	writes int
}

func (l *memoryLog) Append(_ context.Context, call store.Call) (any, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writes++
	entry, err := l.Snapshot().EncodeEntry(time.Now(), 1, []store.Call{call})
	if err != nil {
		return nil, err
	}
	outcomes, err := l.Apply(entry, 1)
	if err != nil {
		return nil, err
	}
	return outcomes[0].Result, outcomes[0].Err
}

// gossip reads entries such as "web:1:alive": a name, the end of an ID, and a status.
func gossip(entries string) (members []serf.Member) {
	statuses := map[string]serf.MemberStatus{"alive": serf.StatusAlive, "failed": serf.StatusFailed, "left": serf.StatusLeft}
	for entry := range strings.FieldsSeq(entries) {
		parts := strings.Split(entry, ":")
		profile := member.Profile{NodeID: fmt.Sprintf("00000000-0000-4000-8000-%012s", parts[1]), Datacenter: "dc1"}
		members = append(members, serf.Member{Name: parts[0], Addr: net.IPv4(127, 0, 0, 1), Tags: profile.Tags(), Status: statuses[parts[2]]})
	}
	return members
}

func (l *memoryLog) reconcile(t *testing.T, pl *planner, members []serf.Member, now time.Time) {
	t.Helper()
	if err := pl.plan(members, l.Snapshot(), now).apply(t.Context(), l, hclog.NewNullLogger()); err != nil {
		t.Fatal(err)
	}
	if p := pl.plan(members, l.Snapshot(), now); len(p.record)+len(p.lose) > 0 {
		t.Errorf("a second pass would write again: %+v", p)
	}
}

func TestReconcile(t *testing.T) {
	type step struct {
		after         time.Duration
		gossip, nodes string // both without the leader, "a"
	}
	const unchanged = "b:2:passing c:3:passing"
	for name, steps := range map[string][]step{
		"unknown nodes get a grace, then fail, then go": {
			{0, "", unchanged}, {member.Grace - time.Second, "", unchanged},
			{member.Grace, "b:2:alive", "b:2:passing c:3:critical"}, {forgetAfter, "b:2:alive", "b:2:passing"},
		},
		"a failure counts at once, and so does its end": {{0, "b:2:failed c:3:alive", "b:2:critical c:3:passing"}, {0, "b:2:alive c:3:alive", unchanged}},
		"one that left goes at once":                    {{0, "b:2:left", "c:3:passing"}},
		"one that gossip reaps goes":                    {{0, "b:2:failed", "b:2:critical c:3:passing"}, {0, "", "c:3:passing"}},
		"a leader that was cut off doubts its failures": {
			{0, "b:2:failed c:3:failed", unchanged}, {0, "b:2:alive c:3:failed", unchanged},
			{0, "b:2:failed c:3:failed", "b:2:critical c:3:passing"}, {member.Grace + 1, "b:2:failed c:3:failed", "b:2:critical c:3:critical"},
		},
		"a stale entry with the ID":           {{0, "b:2:alive old:2:failed older:3:left", unchanged}},
		"a stale entry with the name":         {{0, "B:8:failed b:2:alive c:9:left", unchanged}},
		"a clone does not displace":           {{0, "aa:2:alive b:2:alive", unchanged}},
		"a live node takes a failed name":     {{0, "B:8:alive b:2:failed", "B:8:passing c:3:passing"}},
		"a live node takes a failed one's ID": {{0, "b:2:failed d:2:alive", "c:3:passing d:2:passing"}},
	} {
		t.Run(name, func(t *testing.T) {
			l, began := &memoryLog{Store: store.New()}, time.Now()
			l.reconcile(t, newPlanner("a", "dc1", nil, began), gossip("a:1:alive b:2:alive c:3:alive"), began)
			pl := newPlanner("a", "dc1", gossip("a:1:alive "+steps[0].gossip), began)
			for _, step := range steps {
				l.reconcile(t, pl, gossip("a:1:alive "+step.gossip), began.Add(step.after))
				var got []string
				for node := range catalog.Nodes.Scan(l.Snapshot(), "") {
					got = append(got, fmt.Sprint(node.Node, ":", node.ID[35:], ":", catalog.GetCheck(l.Snapshot(), node.Node, catalog.SerfCheckID).Status))
				}
				if want := "a:1:passing " + step.nodes; strings.Join(got, " ") != want {
					t.Fatalf("after %v with %q: got %v, want %s", step.after, step.gossip, got, want)
				}
			}
		})
	}
}

func TestOneChangeAmongThousandsIsOneWrite(t *testing.T) {
	var members []serf.Member
	for i := range 5000 {
		members = append(members, gossip(fmt.Sprintf("n%d:%d:alive", i, i))...)
	}
	l, pl := &memoryLog{Store: store.New()}, newPlanner("n0", "dc1", members, time.Now())
	l.reconcile(t, pl, members, time.Now())
	members[77].Status = serf.StatusFailed
	l.reconcile(t, pl, members, time.Now())
	if nodes := catalog.Nodes.Len(l.Snapshot()); nodes != 5000 || l.writes != 5001 {
		t.Errorf("%d nodes after %d writes", nodes, l.writes)
	}
}
