//go:build unix

package mesh_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"muster/internal/agent/agenttest"
)

func TestARouterMatchesRewritesAndChangesHeaders(t *testing.T) {
	m := newHTTPMesh(t)
	m.httpBackend("one", tell("one"))
	m.httpBackend("two", tell("two"))
	m.configure(twoSubsets)
	s := m.caller().site()
	m.configure(`Kind = "service-router", Name = "db"
	Routes = [
	  { Match { HTTP { PathPrefix = "/v2" } }
	    Destination { ServiceSubset = "two", PrefixRewrite = "/api/"
	      RequestHeaders { Set { x-route = "v2", host = "inner" }, Add { x-peer = "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%" }, Remove = ["x-drop"] }
	      ResponseHeaders { Set { x-served = "v2" } } } },
	  { Match { HTTP { Methods = ["post"], QueryParam = [{ Name = "beta", Regex = "[0-9]+" }] } }, Destination { ServiceSubset = "two" } },
	]`)
	s.await("200 two GET /api/a%2Fb?q=1;2", "GET /v2/a%2Fb?q=1;2", "X-Drop: 1").
		wantHeaders(t, "Got-X-Route: v2", "Got-Host: inner", "Got-X-Peer: 127.0.0.1", "Got-X-Drop: ", "X-Served: v2")
	s.want("200 two POST /?beta=1 body", "POST /?beta=1 body")
	s.want("200 one POST /?beta=1x", "POST /?beta=1x")
	s.want("200 one GET /other", "GET /v2/../other")
	s.want("400", "GET /v2../other")
	got := s.want("200 one", "GET /", "Traceparent: 00-ab-cd-01", "X-B3-Traceid: ab", "X-Forwarded-Client-Cert: forged", "Connection: x-hop", "X-Hop: 1")
	got.wantHeaders(t, "Got-Traceparent: 00-ab-cd-01", "Got-X-B3-Traceid: ab", "Got-X-Hop: ")
	if cert := got.header.Get("Got-X-Forwarded-Client-Cert"); !strings.HasSuffix(cert, "/svc/web") || strings.Contains(cert, "forged") {
		t.Errorf("the service was told of the caller %q", cert)
	}
	large := strings.Repeat("x", 300_000)
	s.want("200 one PUT / "+large, "PUT / "+large)
	s.want("200 one PUT / "+large, "PUT / "+large, "Chunked: yes")
}

func TestACanaryIsShiftedUnderLoadWithNoFailedRequest(t *testing.T) {
	m := newHTTPMesh(t)
	old := m.httpBackend("one", tell("one"))
	m.httpBackend("two", tell("two"))
	m.configure(twoSubsets)
	s := m.caller().site()
	s.await("200 one", "GET /")
	var load sync.WaitGroup
	var stop atomic.Bool
	var served atomic.Int64
	for range 4 {
		load.Go(func() {
			for !stop.Load() && !t.Failed() {
				s.want("200 ", "POST / order")
				served.Add(1)
			}
		})
	}
	defer load.Wait()
	defer stop.Store(true)
	awaitMore := func() {
		target := served.Load() + 100
		agenttest.Eventually(t, "more requests", func() bool { return served.Load() > target || t.Failed() })
	}
	for _, weight := range []int{0, 10, 50, 90, 100} {
		m.configure(fmt.Sprintf(`Kind = "service-splitter", Name = "db", Splits = [{ Weight = %d, ServiceSubset = "one" }, { Weight = %d, ServiceSubset = "two" }]`, 100-weight, weight))
		if weight > 0 {
			s.await("200 two", "GET /")
		}
		awaitMore()
	}
	agenttest.Eventually(t, "all requests to go to the canary", func() bool {
		return !slices.ContainsFunc(make([]int, 200), func(int) bool { return !strings.HasPrefix(s.send("GET /").text, "200 two") })
	})
	must(t, old.cmd.Process.Signal(syscall.SIGTERM))
	old.awaitExit()
	awaitMore()
}

func TestRetriesRepeatOnlyWhatIsSafe(t *testing.T) {
	m := newHTTPMesh(t)
	var calls atomic.Int64
	m.httpBackend("one", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/flaky" && calls.Add(1) < 3 {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("X-Muster-Undelivered", "local-service") // which only a proxy may say
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		tell("one")(w, r)
	}))
	s := m.caller().site()
	m.configure(`Kind = "service-router", Name = "db"
	Routes = [{ Destination { NumRetries = 3, RetryOn = ["5xx"], ResponseHeaders { Set { x-routed = "yes" } } } }]`)
	agenttest.Eventually(t, "the router", func() bool { return s.send("GET /").header.Get("X-Routed") != "" })
	for _, c := range []struct {
		request, header, want string
		calls                 int64
	}{
		{"GET /flaky", "A: b", "200 one GET /flaky", 3},
		{"PUT /flaky body", "Chunked: yes", "200 one PUT /flaky body", 3},
		{"POST /flaky order", "Idempotency-Key: 1", "200 one POST /flaky order", 3},
		{"POST /flaky order", "A: b", "503", 1},
		{"PUT /flaky " + strings.Repeat("x", 100_000), "A: b", "503", 1},
	} {
		calls.Store(0)
		if s.want(c.want, c.request, c.header); calls.Load() != c.calls {
			t.Errorf("%.30s with %s reached the service %d times", c.request, c.header, calls.Load())
		}
	}
}

func TestA503NamesItsStepAndAnUndeliveredRequestGoesElsewhere(t *testing.T) {
	m := newHTTPMesh(t)
	s := m.caller().site()
	s.await(`503 The request failed at the step no-healthy-instance, on its way to "db"`, "GET /").wantHeaders(t, "X-Muster-Error: no-healthy-instance")
	dead := m.instance("one", m.port())
	s.await("503 The request failed at the step local-service", "GET /")
	m.httpBackend("two", tell("two"))
	m.configure(twoSubsets + `Failover = { one = { ServiceSubset = "two" } }`)
	s.await("200 two POST / order", "POST / order")
	dead.kill()
	m.configure(twoSubsets)
	s.await("503 The request failed at the step connect", "GET /")
}

func TestTimeoutsAndLimits(t *testing.T) {
	m := newHTTPMesh(t)
	arrived := make(chan struct{}, 16)
	m.httpBackend("one", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			arrived <- struct{}{}
			<-r.Context().Done()
		}
	}))
	m.configure(`Kind = "service-defaults", Name = "web", UpstreamConfig { Defaults { Limits { MaxConcurrentRequests = 1 } } }`)
	m.configure(`Kind = "service-router", Name = "db", Routes = [
	  { Match { HTTP { PathExact = "/slow" } }, Destination { RequestTimeout = "50ms" } },
	  { Match { HTTP { PathExact = "/idle" } }, Destination { IdleTimeout = "50ms" } }]`)
	c := m.caller()
	s := c.site()
	s.await("200", "GET /")
	conn, err := net.Dial("tcp", agenttest.Loopback(c.port))
	must(t, err)
	_, _ = io.WriteString(conn, "GET /hold HTTP/1.1\r\nHost: db\r\n\r\n")
	<-arrived
	s.want("503 The request failed at the step limit", "GET /")
	must(t, conn.Close())
	s.await("200", "GET /")
	s.want(`504 The request failed at the step timeout, on its way to "db": it took longer`, "GET /slow")
	s.want(`504 The request failed at the step timeout, on its way to "db": it was silent`, "GET /idle")
}

func TestBalancingHashesAndPassesOverAFailingInstance(t *testing.T) {
	m := newHTTPMesh(t)
	var failing atomic.Bool
	m.httpBackend("one", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if failing.Load() {
			w.WriteHeader(http.StatusInternalServerError)
		}
		tell("one")(w, r)
	}))
	m.httpBackend("two", tell("two"))
	m.configure(`Kind = "service-resolver", Name = "db"
	LoadBalancer { Policy = "ring_hash", HashPolicies = [{ Field = "cookie", FieldValue = "seat", CookieConfig { TTL = "1h" } }] }`)
	s := m.caller().site()
	for _, id := range []string{"one", "two"} {
		cookie, _, _ := strings.Cut(s.await("200 "+id, "GET /").header.Get("Set-Cookie"), ";")
		for range 10 {
			s.want("200 "+id, "GET /", "Cookie: "+cookie).wantHeaders(t, "Set-Cookie: ")
		}
	}
	failing.Store(true)
	for range 5 {
		s.await("500 one", "GET /")
	}
	for range 30 {
		s.want("200 two", "GET /")
	}
}

func TestAMalformedRequestNeverReachesTheService(t *testing.T) {
	m := newHTTPMesh(t)
	var reached atomic.Int64
	m.httpBackend("one", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) }))
	c := m.caller()
	c.site().await("200", "GET /")
	const post = "POST / HTTP/1.1\r\nHost: db\r\n"
	for request, want := range map[string]string{
		post + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": "400",
		post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab":                 "400",
		post + "Transfer-Encoding: gzip\r\n\r\n":                                  "501",
		post + "Big: " + strings.Repeat("x", 70_000) + "\r\n\r\n":                 "431",
		post + "A b: c\r\n\r\n":                                                   "400",
		"GET /" + strings.Repeat("x", 9000) + " HTTP/1.1\r\nHost: db\r\n\r\n":     "414",
		"GET /a%00b HTTP/1.1\r\nHost: db\r\n\r\n":                                 "400",
		"CONNECT db:22 HTTP/1.1\r\nHost: db\r\n\r\n":                              "405",
	} {
		if got := raw(t, c.port, request); !strings.HasPrefix(got, "HTTP/1.1 "+want) {
			t.Errorf("%.80q gave %q", request, got)
		}
	}
	if got := raw(t, c.port, post+"Slow: "); strings.Contains(got, "200") || reached.Load() != 1 {
		t.Errorf("a slow sender got %q, and the service %d requests", got, reached.Load())
	}
}

func TestMetricsAndTheAccessLog(t *testing.T) {
	m := newHTTPMesh(t)
	port, file := m.port(), filepath.Join(t.TempDir(), "access.log")
	m.httpBackend("one", tell("one"), "-metrics-addr", agenttest.Loopback(port), "-access-log", file)
	m.caller().site().await("200", "GET /cart?token=hunter2", "X-Request-Id: r1")
	agenttest.Eventually(t, "the count", func() bool {
		return strings.Contains(siteAt(t, port).send("GET /metrics").text, `muster_proxy_requests_total{destination="db",direction="inbound",error="",source="web",status="200"} 1`)
	})
	var line []byte
	agenttest.Eventually(t, "the line", func() bool {
		line, _ = os.ReadFile(file)
		return bytes.Contains(line, []byte(`"method":"GET","path":"/cart","status":200`))
	})
	if bytes.Contains(line, []byte("hunter2")) || !bytes.Contains(line, []byte(`"request_id":"r1"`)) {
		t.Errorf("the log has %s", line)
	}
}

func TestAProxyExposesPathsAndChecks(t *testing.T) {
	t.Parallel()
	checks := agenttest.ReservePorts(t).Spare
	m := on(t, agenttest.Start(t, agenttest.Deny, fmt.Sprintf("ports { expose_min_port = %d, expose_max_port = %[1]d }", checks)).API)
	_, port := m.serve(tell("one"))
	exposed := m.port()
	m.Do(m.db, "PUT", "/v1/agent/service/register", fmt.Sprintf(`{"Name": "db", "Address": "127.0.0.1", "Port": %d,
		"Check": {"CheckID": "up", "HTTP": "http://127.0.0.1:%[1]d/up?deep", "Interval": "100ms"},
		"Connect": {"SidecarService": {"Port": %d, "Proxy": {"Expose": {"Checks": true, "Paths": [{"Path": "/metrics", "LocalPathPort": %[1]d, "ListenerPort": %[3]d}]}}}}}`,
		port, m.port(), exposed)).Want(http.StatusOK)
	m.proxy(m.db, "-sidecar-for", "db")
	s := siteAt(t, exposed)
	s.await("200 one GET /metrics", "GET /metrics")
	s.want("404", "GET /metrics/../admin")
	s.want("404", "GET /up")
	agenttest.Eventually(t, "the check to pass through the proxy", func() bool {
		return strings.Contains(m.Do(root, "GET", "/v1/agent/checks", nil).Body, fmt.Sprintf("%d/up: 200 OK Output: one GET /up?deep", checks))
	})
}
