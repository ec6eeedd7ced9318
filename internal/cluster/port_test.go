package cluster

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"

	"muster/internal/lib/tlsconf"
	"muster/internal/lib/tlsconf/tlstest"
)

// A side is one agent's TLS settings.
type side struct {
	files                        tlsconf.Files
	incoming, outgoing, hostname bool
	minVersion                   tlsconf.Version
}

func (s side) dialer(t *testing.T) Dialer {
	set, err := tlsconf.Load(tlsconf.Config{
		Cluster:        tlsconf.Port{Files: s.files, VerifyIncoming: s.incoming, MinVersion: s.minVersion},
		VerifyOutgoing: s.outgoing, VerifyServerHostname: s.hostname, ServerNames: []string{"server.dc1.example", tlstest.ServerName},
	})
	if err != nil {
		t.Fatal(err)
	}
	d := Dialer{TLS: new(tlsconf.Current)}
	d.TLS.Store(set)
	return d
}

func (s side) servePort(t *testing.T) (address string) { return servePort(t, s.dialer(t)) }

// servePort opens a port whose lanes answer each connection with their protocol.
func servePort(t *testing.T, settings Dialer) (address string) {
	c := config("")
	c.Dialer = settings
	p, err := listenAndStart(c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.close)
	for name, l := range map[protocol]*protocolListener{raftProtocol: p.raft, apiProtocol: p.api} {
		p.group.Go(func() {
			for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
				_, _ = conn.Write([]byte{byte(name)})
				_ = conn.Close()
			}
		})
	}
	return p.raft.Addr().String()
}

// reached returns the protocols that get through, as "", "H", "R" or "HR".
func reached(t *testing.T, dial func(context.Context, protocol) (net.Conn, error)) (got string) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, p := range []protocol{apiProtocol, raftProtocol} {
		if conn, err := dial(ctx, p); err == nil {
			answer, _ := io.ReadAll(conn)
			got += string(answer)
			_ = conn.Close()
		}
	}
	return got
}

func (s side) reaches(t *testing.T, address string) string {
	return reached(t, func(ctx context.Context, p protocol) (net.Conn, error) { return s.dialer(t).dial(ctx, address, p) })
}

func TestWhomThePortAdmits(t *testing.T) {
	ca, foreign := tlstest.NewCA(t), tlstest.NewCA(t)
	own := ca.Issue(tlstest.ServerName)
	ports := [3]string{side{files: own}.servePort(t), side{files: own, outgoing: true}.servePort(t), side{files: own, incoming: true}.servePort(t)}
	for _, c := range []struct {
		who   string
		files tlsconf.Files
		want  [3]string // with no option, verify_outgoing, verify_incoming
	}{
		{"a server", own, [3]string{"HR", "HR", "HR"}},
		{"a server of the custom domain", ca.Issue("server.dc1.example"), [3]string{"HR", "HR", "HR"}},
		{"a client", ca.Issue("client.dc1.consul"), [3]string{"HR", "H", "H"}},
		{"another datacenter's server", ca.Issue("server.dc2.consul"), [3]string{"HR", "H", "H"}},
		{"another CA's server", ca.Trusting(foreign.Issue(tlstest.ServerName)), [3]string{"HR", "H", ""}},
		{"no certificate", tlsconf.Files{CAFile: ca.File}, [3]string{"HR", "H", ""}},
		{"plain text", tlsconf.Files{}, [3]string{"HR", "H", ""}},
	} {
		var got [3]string
		for i, address := range ports {
			got[i] = side{files: c.files, outgoing: c.files.HasCA()}.reaches(t, address)
		}
		if got != c.want {
			t.Errorf("%s reached %q, want %q", c.who, got, c.want)
		}
	}
}

func TestWhomTheDialerTrusts(t *testing.T) {
	ca, foreign := tlstest.NewCA(t), tlstest.NewCA(t)
	own := ca.Issue(tlstest.ServerName)
	dialers := [4]side{{files: own}, {files: own, outgoing: true}, {files: own, incoming: true}, {files: own, outgoing: true, hostname: true}}
	for _, c := range []struct {
		who   string
		files tlsconf.Files
		want  [4]string
	}{
		{"a server", own, [4]string{"HR", "HR", "HR", "HR"}},
		{"a client", ca.Issue("client.dc1.consul"), [4]string{"HR", "H", "H", ""}},
		{"another CA's server", foreign.Issue(tlstest.ServerName), [4]string{"HR", "", "", ""}},
		{"plain text", tlsconf.Files{}, [4]string{"HR", "", "", ""}},
	} {
		var got [4]string
		address := side{files: c.files}.servePort(t)
		for i, dialer := range dialers {
			got[i] = dialer.reaches(t, address)
		}
		if got != c.want {
			t.Errorf("%s was reached for %q, want %q", c.who, got, c.want)
		}
	}
}

func TestNeighbouringStagesOfTurningTLSOnWorkTogether(t *testing.T) {
	own := tlstest.NewCA(t).Issue(tlstest.ServerName)
	stages := []side{{}, {files: own}, {files: own, outgoing: true, hostname: true, incoming: true}}
	for i, next := range stages[1:] {
		if got := stages[i].reaches(t, next.servePort(t)) + next.reaches(t, stages[i].servePort(t)); got != "HRHR" {
			t.Errorf("stages %d and %d reach each other for %q", i, i+1, got)
		}
	}
}

func TestThePortKeepsToItsMinimumVersion(t *testing.T) {
	own := tlstest.NewCA(t).Issue(tlstest.ServerName)
	old := side{files: own}.dialer(t).settings().ForDialing(true)
	old.MaxVersion = tls.VersionTLS12
	for version, want := range map[tlsconf.Version]string{0: "HR", tls.VersionTLS13: ""} {
		address := side{files: own, minVersion: version}.servePort(t)
		if got := reached(t, func(ctx context.Context, p protocol) (net.Conn, error) { return connect(ctx, address, p, old) }); got != want {
			t.Errorf("minimum %#x: TLS 1.2 reached %q, want %q", version, got, want)
		}
	}
}

func listenAndStart(c Config) (*port, error) {
	p, err := listen(c)
	if err == nil {
		p.start()
	}
	return p, err
}
