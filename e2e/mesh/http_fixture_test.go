//go:build unix

package mesh_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/agent/agenttest"
)

// newHTTPMesh returns a mesh whose services all speak HTTP.
func newHTTPMesh(t *testing.T) *mesh {
	m := newMesh(t)
	m.configure(`Kind = "proxy-defaults", Config { protocol = "http" }`)
	return m
}

// tell answers with its ID, the request's method and target, and its body.
func tell(id string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		for name, values := range r.Header {
			w.Header()["Got-"+name] = values
		}
		w.Header().Set("Got-Host", r.Host)
		fmt.Fprint(w, strings.TrimSpace(fmt.Sprintf("%s %s %s %s", id, r.Method, r.RequestURI, body)))
	}
}

func (m *mesh) serve(handler http.Handler) (*http.Server, int) {
	l, port := m.listen()
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(l) }()
	m.t.Cleanup(func() { _ = server.Close() })
	return server, port
}

// instance runs the sidecar of an instance of db on a port. Its ID is also in the metadata "id".
func (m *mesh) instance(id string, port int, args ...string) *process {
	m.t.Helper()
	sidecar := &api.AgentServiceRegistration{Port: m.port(), Check: &api.AgentServiceCheck{TTL: "1h", Status: api.HealthPassing}}
	must(m.t, m.Client(m.db).Agent().ServiceRegister(&api.AgentServiceRegistration{
		ID: id, Name: "db", Address: "127.0.0.1", Port: port, Meta: map[string]string{"id": id}, Connect: &api.AgentServiceConnect{SidecarService: sidecar},
	}))
	p := m.proxy(m.db, append(args, "-sidecar-for", id)...)
	p.awaitLog("the mesh")
	return p
}

func (m *mesh) httpBackend(id string, handler http.Handler, args ...string) *process {
	_, port := m.serve(handler)
	return m.instance(id, port, args...)
}

const twoSubsets = `Kind = "service-resolver", Name = "db", DefaultSubset = "one"
Subsets = { one = { Filter = "Service.Meta.id == one" }, two = { Filter = "Service.Meta.id == two" } }
`

// A site is a port that speaks HTTP.
type site struct {
	t      *testing.T
	base   string
	client *http.Client
}

func siteAt(t *testing.T, port int) site {
	s := site{t, "http://" + agenttest.Loopback(port), &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 16}}}
	t.Cleanup(s.client.CloseIdleConnections)
	return s
}

func (c caller) site() site { return siteAt(c.t, c.port) }

// A reply is a status and a body, as in "200 one GET /", or a failure.
type reply struct {
	text   string
	header http.Header
}

// send takes a request as "METHOD /target BODY", and headers as "Name: value".
func (s site) send(request string, headers ...string) reply {
	parts := append(strings.SplitN(request, " ", 3), "")
	r, err := http.NewRequest(parts[0], s.base+parts[1], strings.NewReader(parts[2]))
	must(s.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	r.Host = r.Header.Get("Host")
	if r.Header.Get("Chunked") != "" {
		r.ContentLength = -1
	}
	response, err := s.client.Do(r)
	if err != nil {
		return reply{text: "failed: " + err.Error()}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{text: "failed: " + err.Error()}
	}
	return reply{fmt.Sprint(response.StatusCode, " ", string(body)), response.Header}
}

// want requires that the reply starts with prefix.
func (s site) want(prefix, request string, headers ...string) reply {
	s.t.Helper()
	got := s.send(request, headers...)
	if !strings.HasPrefix(got.text, prefix) {
		s.t.Errorf("%.100s %q gave %.300q, want %.100q", request, headers, got.text, prefix)
	}
	return got
}

func (s site) await(prefix, request string, headers ...string) (got reply) {
	s.t.Helper()
	defer func() {
		if s.t.Failed() {
			s.t.Logf("the last reply to %s was %q", request, got.text)
		}
	}()
	agenttest.Eventually(s.t, prefix, func() bool {
		got = s.send(request, headers...)
		return strings.HasPrefix(got.text, prefix)
	})
	return got
}

func (r reply) wantHeaders(t *testing.T, headers ...string) {
	t.Helper()
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if got := strings.Join(r.header.Values(name), ","); got != value {
			t.Errorf("%s is %q, want %q", name, got, value)
		}
	}
}

// raw sends bytes as they are, and returns the first line of the answer.
func raw(t *testing.T, port int, request string) string {
	conn, err := net.Dial("tcp", agenttest.Loopback(port))
	must(t, err)
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(conn, request)
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return strings.TrimSpace(line)
}
