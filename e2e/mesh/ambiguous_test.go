//go:build unix

package mesh_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"muster/internal/agent/agenttest"
)

// rawHTTP2 sends a request for / with the fields, as names and values, that a client library would refuse or tidy. It returns the response's fields.
func rawHTTP2(t *testing.T, port int, method, authority string, fields ...string) map[string]string {
	t.Helper()
	conn, err := net.Dial("tcp", agenttest.Loopback(port))
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	fields = append([]string{":method", method, ":scheme", "http", ":authority", authority, ":path", "/"}, fields...)
	for i := 0; i < len(fields); i += 2 {
		must(t, encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]}))
	}
	_, err = io.WriteString(conn, http2.ClientPreface)
	must(t, err)
	framer := http2.NewFramer(conn, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	must(t, framer.WriteSettings())
	must(t, framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: true}))
	for {
		frame, err := framer.ReadFrame()
		must(t, err)
		if headers, ok := frame.(*http2.MetaHeadersFrame); ok {
			got := map[string]string{}
			for _, field := range headers.Fields {
				got[field.Name] = field.Value
			}
			return got
		}
	}
}

func TestHTTP2BringsNothingThatHTTP1WouldReadDifferently(t *testing.T) {
	m := newHTTPMesh(t)
	m.httpBackend("one", tell("one"))
	m.configure(`Kind = "service-router", Name = "db", Routes = [{ Match { HTTP { Header = [{ Name = "x-role", Exact = "admin" }] } },
	  Destination { RequestHeaders { Set { x-routed = "yes" } } } }]`)
	c := m.caller()
	c.site().await("200", "GET /")
	for _, bad := range [][2]string{{"GET /admin?a=", "db"}, {"GET\t/admin", "db"}, {"GET", "db /admin"}} {
		if got := rawHTTP2(t, c.port, bad[0], bad[1]); got[":status"] != "400" || got["x-muster-error"] != "request" {
			t.Errorf("the method and host %q gave %v", bad, got)
		}
	}
	if got := rawHTTP2(t, c.port, "GET", "db", "x-role", " admin\t"); got["got-x-routed"] != "yes" {
		t.Errorf("a header was matched with the spaces that the service does not get: %v", got)
	}
	if got := rawHTTP2(t, c.port, "GET", "db", "x-role", "admin", "host", "other"); got["got-host"] != "db" {
		t.Errorf("a second host replaced the one that was matched: %v", got)
	}
}

func TestThePrefaceOfHTTP2DoesNotEndTheCheckOfLengths(t *testing.T) {
	m := newHTTPMesh(t)
	m.httpBackend("one", tell("one"))
	c := m.caller()
	c.site().await("200", "GET /")
	conn, err := net.Dial("tcp", agenttest.Loopback(c.port))
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: db\r\n\r\nPRI * HTTP/2.0\r\nHost: db\r\n\r\n"+
		"POST /two-lengths HTTP/1.1\r\nHost: db\r\nConnection: close\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")
	must(t, err)
	replies, _ := io.ReadAll(conn) // a reset ends them too
	if !bytes.Contains(replies, []byte("one GET /")) || bytes.Contains(replies, []byte("one POST")) {
		t.Errorf("the replies were:\n%s", replies)
	}
}

func TestTrailersDoNotReachAServiceOfHTTP1(t *testing.T) {
	m := newHTTPMesh(t)
	m.httpBackend("one", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, size, " bytes, trailers: ", len(r.Trailer))
	}))
	m.allow("web", "db")
	s := m.caller().site()
	s.await("200", "GET /")
	request, err := http.NewRequest(http.MethodPost, s.base, io.NopCloser(bytes.NewReader(make([]byte, 100_000))))
	must(t, err)
	request.Trailer = http.Header{"X-Role": {"admin"}}
	response, err := s.client.Do(request)
	must(t, err)
	defer response.Body.Close()
	if got, _ := io.ReadAll(response.Body); string(got) != "100000 bytes, trailers: 0" {
		t.Errorf("the service says %q", got)
	}
}
