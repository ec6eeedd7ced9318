//go:build clients

package clients_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"muster/internal/agent/agenttest"
)

// A testMesh is an agent that allows everything, and a service that echoes.
type testMesh struct {
	*agenttest.Agent
	muster, echo string
}

func newTestMesh(t testing.TB) testMesh {
	m := testMesh{Agent: agenttest.Start(t), muster: filepath.Join(t.TempDir(), "muster")}
	if out, err := exec.Command("go", "build", "-o", m.muster, "muster/cmd/muster").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	m.echo = l.Addr().String()
	return m
}

// pair runs the sidecars of two new services by two programs, and returns the address at which one reaches the echo of the other.
func (m testMesh) pair(name, calling, accepting string) string {
	ports := agenttest.ReservePorts(m.T)
	_, echoPort, _ := net.SplitHostPort(m.echo)
	register := func(program, service string, port int, upstreams string) {
		m.Do("", "PUT", "/v1/agent/service/register", fmt.Sprintf(`{"Name": %q, "Address": "127.0.0.1", "Port": %s, "Connect": {"SidecarService": {
			"Port": %d, "Check": {"TTL": "1h", "Status": "passing"}, "Proxy": {"Upstreams": [%s]}}}}`, service, echoPort, port, upstreams)).Want(200)
		background(m.T, program, "connect", "proxy", "-http-addr", m.URL(), "-sidecar-for", service)
	}
	register(accepting, name+"-db", ports.HTTP, "")
	register(calling, name+"-web", ports.HTTPS, fmt.Sprintf(`{"DestinationName": "%s-db", "LocalBindPort": %d}`, name, ports.Spare))
	address := agenttest.Loopback(ports.Spare)
	agenttest.Eventually(m.T, "an echo through "+name, func() bool { return exchange(address) == nil })
	return address
}

func echo(conn net.Conn, message []byte) error {
	_, err := conn.Write(message)
	if err == nil {
		_, err = io.ReadFull(conn, message)
	}
	return err
}

func median(figures []float64) float64 { return slices.Sorted(slices.Values(figures))[len(figures)/2] }

// exchange opens a connection and has one byte echoed.
func exchange(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	return echo(conn, []byte{0})
}

// flood has that many megabytes echoed, sending and receiving at once.
func flood(address string, megabytes int) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	out, in := make([]byte, 1e6), make([]byte, 1e6)
	go func() {
		for range megabytes {
			_, _ = conn.Write(out) // a failure shows in what comes back
		}
	}()
	for i := 0; i < megabytes && err == nil; i++ {
		_, err = io.ReadFull(conn, in)
	}
	return err
}

// churn has each of callers make that many connections, one after another, with one round trip on each.
func churn(address string, callers, each int) error {
	var group sync.WaitGroup
	var failure atomic.Pointer[error]
	for range callers {
		group.Go(func() {
			for range each {
				if err := exchange(address); err != nil {
					failure.Store(&err)
				}
			}
		})
	}
	group.Wait()
	if err := failure.Load(); err != nil {
		return *err
	}
	return nil
}

func TestOurProxyAndConsulsTalkInBothDirections(t *testing.T) {
	m := newTestMesh(t)
	for _, address := range []string{m.pair("out", m.muster, "consul"), m.pair("in", "consul", m.muster)} {
		if err := errors.Join(flood(address, 5), churn(address, 4, 5)); err != nil {
			t.Error(err)
		}
	}
}

// BenchmarkProxyPair measures a pair of our proxies beside a pair of Consul's, on one agent.
// Each iteration measures both, in turns, and the figures are medians: use -benchtime=51x.
func BenchmarkProxyPair(b *testing.B) {
	const megabytes, roundTrips, callers, each = 20, 300, 8, 8
	m := newTestMesh(b)
	pairs := [][2]string{{"muster", m.pair("ours", m.muster, m.muster)}, {"consul", m.pair("theirs", "consul", "consul")}}
	seconds := func(work func() error) float64 {
		began := time.Now()
		if err := work(); err != nil {
			b.Fatal(err)
		}
		return time.Since(began).Seconds()
	}
	roundTrip := func(address string) float64 {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			b.Fatal(err)
		}
		defer conn.Close()
		times, message := make([]float64, roundTrips), make([]byte, 64)
		for i := range times {
			times[i] = seconds(func() error { return echo(conn, message) })
		}
		return median(times)
	}
	samples := map[string][]float64{}
	for b.Loop() {
		slices.Reverse(pairs)
		measure := func(unit string, figure func(address string) float64) {
			for _, pair := range pairs {
				samples[pair[0]+"-"+unit] = append(samples[pair[0]+"-"+unit], figure(pair[1]))
			}
		}
		measure("MB/s", func(address string) float64 {
			return megabytes / seconds(func() error { return flood(address, megabytes) })
		})
		measure("added-µs", func(address string) float64 {
			return (roundTrip(address) - roundTrip(m.echo)) * 1e6
		})
		measure("conns/s", func(address string) float64 {
			return callers * each / seconds(func() error { return churn(address, callers, each) })
		})
	}
	for unit, figures := range samples {
		b.ReportMetric(median(figures), unit)
	}
	b.ReportMetric(0, "ns/op")
}
