//go:build unix

package listener

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func untuned(tcp *net.TCPConn) net.Conn { return tcp }

func BenchmarkShortRequest(b *testing.B) {
	const size = 200
	b.Run("without", func(b *testing.B) { measure(b, size, untuned) })
	b.Run("lazy-deadlines", func(b *testing.B) {
		measure(b, size, func(tcp *net.TCPConn) net.Conn { return newLazyDeadlineConn(tcp) })
	})
	b.Run("yield", func(b *testing.B) {
		measure(b, size, func(tcp *net.TCPConn) net.Conn { return &yieldingConn{Conn: tcp} })
	})
	b.Run("both", func(b *testing.B) {
		measure(b, size, func(tcp *net.TCPConn) net.Conn { return newLazyDeadlineConn(&yieldingConn{Conn: tcp}) })
	})
}

func BenchmarkLongReply(b *testing.B) {
	const size = 16 << 10
	b.Run("without", func(b *testing.B) { measure(b, size, untuned) })
	b.Run("coalesced", func(b *testing.B) {
		measure(b, size, func(tcp *net.TCPConn) net.Conn { return coalesced(tcp) })
	})
}

// clientsVariable tells TestClientProcess the server's address, the size of a reply and the number of requests.
const clientsVariable = "MUSTER_BENCHMARK_CLIENTS"

// measure has another process make b.N requests, since clients in this one would share the server's Go scheduler
// and hide the effect of yielding. It also reports the server's processor time, which other programs disturb less.
func measure(b *testing.B, size int, wrap func(*net.TCPConn) net.Conn) {
	address := serve(b, reply(size), wrap)
	clients := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^TestClientProcess$", "-test.cpu=1")
	clients.Env = append(os.Environ(), fmt.Sprintf("%s=%s %d %d", clientsVariable, address, size, b.N))
	before := cpuTime(b)
	b.ResetTimer()
	if out, err := clients.CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	b.ReportMetric(float64(cpuTime(b)-before)/float64(b.N), "cpu-ns/op")
}

// TestClientProcess is the other process of measure. It uses 64 connections at once, as on a busy agent.
func TestClientProcess(t *testing.T) {
	var address string
	var size int
	var requests int64
	if _, err := fmt.Sscan(os.Getenv(clientsVariable), &address, &size, &requests); err != nil {
		t.Skip("only the benchmarks run it")
	}
	var begun atomic.Int64
	var running sync.WaitGroup
	for range 64 {
		client := dial(t, address)
		running.Go(func() {
			for begun.Add(1) <= requests {
				if body, err := client.get(); err != nil || len(body) != size {
					t.Errorf("got %d bytes, %v", len(body), err)
					return
				}
			}
		})
	}
	running.Wait()
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
