//go:build faults && linux

package faults_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
)

// BenchmarkFailover reports the median time from the leader's death until a
// write through a client agent is acknowledged, with default timeouts. Run it with -benchtime 5x.
func BenchmarkFailover(b *testing.B) {
	c := startAt(b, "127.0.0.1", "", 3, "")
	kv := c.client.Client(root).KV()
	var pauses []time.Duration
	for b.Loop() {
		leader := c.whole()
		died := time.Now()
		leader.Kill()
		for {
			if _, err := kv.Put(&api.KVPair{Key: "after"}, nil); err == nil {
				break
			} else if time.Since(died) > time.Minute {
				b.Fatal(err)
			}
		}
		pauses = append(pauses, time.Since(died))
		leader.Start()
	}
	slices.Sort(pauses)
	b.Log(pauses)
	b.ReportMetric(float64(pauses[len(pauses)/2].Milliseconds()), "ms-to-next-write")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkIdleClient reports the resident memory of the real binary as a client
// agent, pages shared with the server included, after each 30 s of idling.
func BenchmarkIdleClient(b *testing.B) {
	program := filepath.Join(b.TempDir(), "muster")
	if out, err := exec.Command("go", "build", "-o", program, "muster/cmd/muster").CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	c := start(b, program, 1, "")
	for b.Loop() {
		time.Sleep(30 * time.Second)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.client.PID()))
	check(b, err)
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	check(b, err)
	b.ReportMetric(kib/1024, "MiB-resident")
	b.ReportMetric(0, "ns/op")
}
