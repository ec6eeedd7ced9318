//go:build unix

package listener

import (
	"net"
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

// measure makes b.N requests on 32 connections at once, as on a busy agent. It also reports the processor time, which other
// programs disturb less. Both figures include the clients, which run in this process, so the server's own gain is a larger share.
func measure(b *testing.B, size int, wrap func(*net.TCPConn) net.Conn) {
	address := serve(b, reply(size), wrap)
	clients := make([]*testClient, 32)
	for i := range clients {
		clients[i] = dial(b, address)
	}
	var begun atomic.Int64
	var running sync.WaitGroup
	before := cpuTime(b)
	b.ResetTimer()
	for _, client := range clients {
		running.Go(func() {
			for begun.Add(1) <= int64(b.N) {
				if body, err := client.get(); err != nil || len(body) != size {
					b.Errorf("got %d bytes, %v", len(body), err)
					return
				}
			}
		})
	}
	running.Wait()
	b.ReportMetric(float64(cpuTime(b)-before)/float64(b.N), "cpu-ns/op")
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
