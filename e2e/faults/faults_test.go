//go:build faults && linux

package faults_test

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

var (
	rounds  = flag.Int("rounds", 1, "how often to go through all the faults")
	servers = flag.Int("servers", 3, "the size of the cluster")
)

var faults = []struct {
	name  string
	cause func(h *history, leader *node)
}{
	{"kill the leader", func(h *history, leader *node) {
		leader.Kill()
		h.progress()
		h.restart(leader)
	}},
	{"freeze the leader", func(h *history, leader *node) {
		leader.Signal(syscall.SIGSTOP)
		h.progress()
		leader.Signal(syscall.SIGCONT)
	}},
	{"partition the leader", func(h *history, leader *node) {
		h.isolate(leader)
		agenttest.Eventually(h.t, "the leader to step down", func() bool {
			return !strings.Contains(leader.Do("", "GET", "/v1/status/leader", nil).Body, fmt.Sprint(leader.Ports.Cluster))
		})
		h.progress()
		h.firewall("")
	}},
	{"make the leader seem crashed", func(h *history, leader *node) {
		h.isolateBy(leader, "reject")
		h.progress()
		h.firewall("")
	}},
	{"restart everything", func(h *history, _ *node) {
		for _, n := range h.all() {
			n.Kill()
		}
		h.restart(h.all()...)
	}},
	{"replace the leader with an empty server", func(h *history, leader *node) {
		leader.Kill()
		check(h.t, os.RemoveAll(filepath.Join(leader.disk, "data")))
		h.restart(leader)
	}},
	{"fill the leader's disk", func(h *history, leader *node) {
		free, logged := h.fill(leader), len(leader.Log.String())
		agenttest.Eventually(h.t, "the full disk to be reported", func() bool {
			_, _ = h.client.Client(root).KV().Put(&api.KVPair{Key: "ballast", Value: []byte(strings.Repeat(rand.Text(), 10_000))}, nil)
			return strings.Contains(leader.Log.String()[logged:], "no space left")
		})
		h.progress()
		free()
		leader.Kill() // it may have stopped by itself
		h.restart(leader)
	}},
	{"send junk to every port", func(h *history, _ *node) {
		for _, n := range h.all() {
			for _, port := range []int{n.Ports.HTTP, n.Ports.DNS, n.Ports.Gossip, n.Ports.Cluster} {
				sendJunk(agenttest.Loopback(port))
			}
		}
	}},
}

func sendJunk(address string) {
	for _, start := range []string{"", "\x00", "\x06", "\x16", "H", "R", "R\x00", "R\x01", "R\x02", "R\x03", "GET /"} {
		for _, network := range []string{"tcp", "udp"} {
			if conn, err := net.Dial(network, address); err == nil {
				junk := make([]byte, 1000)
				_, _ = rand.Read(junk)
				_, _ = conn.Write(append([]byte(start), junk...))
				_ = conn.Close()
			}
		}
	}
}

// progress waits until the clients have had more writes acknowledged.
func (h *history) progress() {
	h.t.Helper()
	before := len(h.written())
	agenttest.Eventually(h.t, "writes to go on", func() bool { return len(h.written()) > before+10 })
}

// restart starts agents again. The first answer of each, even to a stale read,
// must hold every key that was acknowledged before.
func (h *history) restart(nodes ...*node) {
	h.t.Helper()
	want := h.written()
	var group sync.WaitGroup
	for _, n := range nodes {
		n.Start()
		if n != h.client { // it has no state, and may ask a server that never stopped and lags
			group.Go(func() { h.expect(n, want, &api.QueryOptions{AllowStale: true}) })
		}
	}
	group.Wait()
}

func (h *history) expect(n *node, want []string, options *api.QueryOptions) {
	var keys []string
	agenttest.Eventually(h.t, "an answer from "+n.name, func() bool {
		var err error
		keys, _, err = n.Client(root).KV().Keys("once/", "", options)
		return err == nil
	})
	for _, key := range want {
		if _, found := slices.BinarySearch(keys, key); !found {
			h.t.Errorf("%s reports the acknowledged key %s as absent", n.name, key)
			return
		}
	}
}

func TestNothingIsLostOrReordered(t *testing.T) {
	// A short log makes servers catch up from snapshots too.
	c := start(t, "", *servers, `raft_snapshot_threshold = 200, raft_snapshot_interval = "1s", raft_trailing_logs = 100`)
	h := &history{cluster: c, began: time.Now(), answered: map[readPath]int{}}
	c.client.Do(root, "PUT", "/v1/catalog/register", `{"Node": "outside", "Address": "127.0.0.9"}`).Want(200)
	ctx, stop := context.WithCancel(t.Context())
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stop()
	for id := range 6 {
		var session struct{ ID string }
		c.client.Do(root, "PUT", "/v1/session/create", `{"Node": "outside", "Checks": []}`).Into(&session)
		workers.Go(func() { h.work(ctx, id, session.ID) })
	}
	for _, n := range c.all() {
		for range readersPerAgent {
			workers.Go(func() { h.read(ctx, n) })
		}
	}
	for range *rounds {
		for _, fault := range faults {
			leader := c.whole()
			h.progress()
			t.Logf("%5.1fs %s (%s)", time.Since(h.began).Seconds(), fault.name, leader.name)
			fault.cause(h, leader)
			t.Logf("%5.1fs fault over", time.Since(h.began).Seconds())
		}
	}
	c.whole()
	stop()
	workers.Wait()

	for _, n := range c.all() {
		h.expect(n, h.written(), &api.QueryOptions{RequireConsistent: true})
		for _, consistent := range []bool{false, true} {
			if path := (readPath{n.name, consistent}); h.answered[path] == 0 {
				t.Errorf("the history has no read by %+v", path)
			}
		}
		if log := n.Log.String(); strings.Contains(log, "panic") || strings.Contains(log, "bug in") {
			t.Errorf("%s panicked", n.name)
		}
	}
	t.Logf("checking %d operations, with these reads: %v", len(h.operations), h.answered)
	for _, operations := range model.Partition(h.operations) {
		key := operations[0].Input.(step).key
		switch porcupine.CheckOperationsTimeout(model, operations, 5*time.Minute) {
		case porcupine.Illegal:
			t.Errorf("the %d operations on %s are not linearizable", len(operations), key)
		case porcupine.Unknown:
			t.Errorf("the check of the %d operations on %s ran out of time, and so shows nothing", len(operations), key)
		}
	}
}

func TestTheModelCatchesWhatItShould(t *testing.T) {
	for name, steps := range map[string][2]porcupine.Operation{
		"a lost write": {{Input: step{"put", "k", "a"}, Output: outcome{ok: true}}, {Input: step{"get", "k", ""}, Output: outcome{}}},
		"two holders":  {{Input: step{"acquire", "k", "a"}, Output: outcome{ok: true}}, {Input: step{"acquire", "k", "b"}, Output: outcome{ok: true}}},
	} {
		steps[0].Return, steps[1].Call, steps[1].Return = 1, 2, 3
		if porcupine.CheckOperations(model, steps[:]) {
			t.Errorf("%s passes", name)
		}
	}
}
