//go:build clients && linux

package clients_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/agent/agenttest"
)

// The callers and the service spend as little as they can, so that the proxies' core is what limits the rate.
const (
	smallRequest  = "GET /items/1 HTTP/1.1\r\nHost: db\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n"
	smallResponse = "HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\nContent-Type: text/plain\r\nContent-Length: 2\r\n\r\nok"
)

// readUntil reads until what has come ends with suffix.
func readUntil(conn net.Conn, buffer []byte, suffix string) ([]byte, error) {
	for n := 0; ; {
		more, err := conn.Read(buffer[n:])
		if n += more; err != nil || bytes.HasSuffix(buffer[:n], []byte(suffix)) {
			return buffer[:n], err
		}
	}
}

func serveSmallResponses(b *testing.B) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				for buffer := make([]byte, 4096); ; _, _ = io.WriteString(conn, smallResponse) {
					if _, err := readUntil(conn, buffer, "\r\n\r\n"); err != nil {
						return
					}
				}
			}()
		}
	}()
	return l.Addr().String()
}

// requests sends small requests on one connection, one at a time.
func requests(address string, count int) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	buffer := make([]byte, 4096)
	for range count {
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		_, _ = io.WriteString(conn, smallRequest)
		if got, err := readUntil(conn, buffer, "\r\n\r\nok"); err != nil {
			return fmt.Errorf("%w after %q", err, got)
		}
	}
	return nil
}

// onFirstCore runs a program there, and returns its process ID.
func onFirstCore(b *testing.B, args ...string) int {
	cmd := exec.Command("taskset", append([]string{"-c", "0"}, args...)...)
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd.Process.Pid
}

// haproxyPair returns the address of two HAProxies that reach service, and verify each other by certificates of the mesh.
func (m testMesh) haproxyPair(b *testing.B, service string) string {
	roots, _, badRoots := m.Client("").Connect().CARoots(nil)
	leaf, _, badLeaf := m.Client("").Agent().ConnectCALeaf("haproxy", nil)
	if err := errors.Join(badRoots, badLeaf); err != nil {
		b.Fatal(err)
	}
	ports := agenttest.ReservePorts(b)
	mutual := fmt.Sprintf("ssl verify required crt %s ca-file %s", agenttest.File(b, leaf.CertPEM+leaf.PrivateKeyPEM), agenttest.File(b, roots.Roots[0].RootCertPEM))
	calling, accepting := agenttest.Loopback(ports.Spare), agenttest.Loopback(ports.HTTPS)
	for bind, server := range map[string]string{calling: accepting + " " + mutual, accepting + " " + mutual: service} {
		const config = "global\nnbthread 1\nmaxconn 400\nlisten pair\nmode http\nhttp-reuse always\ntimeout connect 5s\ntimeout client 1m\ntimeout server 1m\nbind %s\nserver one %s\n"
		onFirstCore(b, "haproxy", "-db", "-f", agenttest.File(b, fmt.Sprintf(config, bind, server)))
	}
	return calling
}

// privateMiB returns the memory that a process shares with no other, and that is not backed by a file.
func privateMiB(b *testing.B, pid int) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		b.Fatal(err)
	}
	var kibibytes float64
	_, rest, _ := strings.Cut(string(text), "RssAnon:")
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		b.Fatal(err)
	}
	return kibibytes / 1024
}

// BenchmarkHTTPPair compares a pair of Muster's proxies, which route and check each request, with a pair of HAProxies. All four share the first core.
func BenchmarkHTTPPair(b *testing.B) {
	const callers, each = 32, 300
	m := newTestMesh(b)
	service := serveSmallResponses(b)
	m.Do("", "PUT", "/v1/config", `Kind = "proxy-defaults", Config { protocol = "http" }`).Want(200)
	m.Do("", "PUT", "/v1/config", `Kind = "service-router", Name = "db", Routes = [{ Match { HTTP { PathPrefix = "/v2/" } }, Destination { PrefixRewrite = "/" } }]`).Want(200)
	m.Do("", "PUT", "/v1/config", `Kind = "service-intentions", Name = "db", Sources = [{ Name = "web", Permissions = [
		{ Action = "deny", HTTP { PathPrefix = "/admin" } }, { Action = "allow", HTTP { PathPrefix = "/" } }] }]`).Want(200)
	ports := agenttest.ReservePorts(b)
	proxy := []string{m.muster, "connect", "proxy", "-http-addr", m.URL()}
	onFirstCore(b, append(proxy, "-service=db", "-register", "-listen", agenttest.Loopback(ports.HTTPS), "-service-addr", service)...)
	caller := onFirstCore(b, append(proxy, "-service=web", fmt.Sprint("-upstream=db:", ports.Spare))...)
	pairs := [][2]string{{"muster", agenttest.Loopback(ports.Spare)}, {"haproxy", m.haproxyPair(b, service)}}
	for _, pair := range pairs {
		agenttest.Eventually(b, "a response through "+pair[0], func() bool { return requests(pair[1], 1) == nil })
	}
	idle := privateMiB(b, caller)
	if out, err := exec.Command("taskset", "-a", "-p", "-c", fmt.Sprint("1-", runtime.NumCPU()-1), strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		b.Fatalf("the callers need a core of their own: %s", out)
	}
	rates := map[string][]float64{}
	for b.Loop() {
		slices.Reverse(pairs)
		for _, pair := range pairs {
			var group errgroup.Group
			began := time.Now()
			for range callers {
				group.Go(func() error { return requests(pair[1], each) })
			}
			if err := group.Wait(); err != nil {
				b.Fatal(pair[0], err)
			}
			rates[pair[0]] = append(rates[pair[0]], callers*each/time.Since(began).Seconds())
		}
	}
	for name, figures := range rates {
		b.ReportMetric(median(figures), name+"-requests/s")
	}
	b.ReportMetric(idle, "idle-MiB")
	b.ReportMetric(0, "ns/op")
}
