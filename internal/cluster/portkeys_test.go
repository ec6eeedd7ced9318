package cluster

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"muster/internal/lib/tlsconf"
	"muster/internal/lib/tlsconf/tlstest"
)

// plainRule is a PlainText that admits everybody or, if it holds an error, nobody.
type plainRule struct{ err error }

func (p plainRule) MayDial(string) bool { return p.err == nil }
func (p plainRule) CheckAPI() error     { return p.err }
func (p plainRule) CheckRaft() error    { return p.err }

var ended = plainRule{ErrPlainTextEnded}

func keysOf(names ...string) func() [][]byte {
	return func() (keys [][]byte) {
		for _, name := range names {
			keys = append(keys, []byte(name))
		}
		return keys
	}
}

func keyed(sources KeySources) Dialer {
	d := Dialer{Keys: new(PortKeys)}
	d.Keys.Open(sources)
	return d
}

func TestWhomAKeyedPortAdmits(t *testing.T) {
	port := servePort(t, keyed(KeySources{LAN: keysOf("new", "old"), WAN: keysOf("wan"), ForNodes: keysOf("root"), PlainText: ended}))
	remoteDC := keyed(KeySources{WAN: keysOf("wan"), PlainText: ended})
	remoteDC.Datacenter = "dc1"
	pinning := func(secret string) Dialer {
		return Dialer{Pins: func() []tlsconf.Pin { return []tlsconf.Pin{tlsconf.PinOf([]byte(secret))} }}
	}
	for who, c := range map[string]struct {
		dialer Dialer
		want   string // the API's listener checks each request, so that it can say why it refuses one
	}{
		"the primary key":                {keyed(KeySources{LAN: keysOf("new"), PlainText: ended}), "HR"},
		"another installed key":          {keyed(KeySources{LAN: keysOf("newer", "old"), PlainText: ended}), "HR"},
		"a foreign key":                  {keyed(KeySources{LAN: keysOf("foreign"), PlainText: ended}), ""},
		"the secret that is for nodes":   {keyed(KeySources{LAN: keysOf("root"), PlainText: ended}), "H"},
		"another datacenter's server":    {remoteDC, "H"},
		"a node that pins a gossip key":  {pinning("old"), "H"},
		"a node that pins a root key":    {pinning("root"), "H"},
		"a node of another cluster":      {pinning("foreign"), ""},
		"a node with no pins":            {Dialer{Pins: func() []tlsconf.Pin { return nil }}, "H"},
		"plain text":                     {Dialer{}, "H"},
		"a certificate of an unknown CA": {side{files: tlstest.NewCA(t).Issue(tlstest.ServerName), outgoing: true}.dialer(t), ""},
	} {
		if got := reached(t, func(ctx context.Context, p protocol) (net.Conn, error) { return c.dialer.dial(ctx, port, p) }); got != c.want {
			t.Errorf("%s reaches %q, want %q", who, got, c.want)
		}
	}
}

func TestAKeyedAgentSpeaksPlainTextOnlyWhereItMay(t *testing.T) {
	port := servePort(t, Dialer{})
	for rule, want := range map[plainRule]string{{}: "HR", ended: ""} {
		d := keyed(KeySources{LAN: keysOf("key"), PlainText: rule})
		if got := reached(t, func(ctx context.Context, p protocol) (net.Conn, error) { return d.dial(ctx, port, p) }); got != want {
			t.Errorf("with %v it reaches %q, want %q", rule, got, want)
		}
	}
}

func TestRaftEndsWithTheKeyThatOpenedIt(t *testing.T) {
	var removed atomic.Bool
	c := config("")
	c.Dialer = keyed(KeySources{PlainText: ended, LAN: func() [][]byte {
		if removed.Load() {
			return keysOf("new")()
		}
		return keysOf("new", "old")()
	}})
	p, err := listenAndStart(c)
	if err != nil {
		t.Fatal(err)
	}
	defer p.close()
	caller, err := keyed(KeySources{LAN: keysOf("old"), PlainText: ended}).dial(t.Context(), p.raft.Addr().String(), raftProtocol)
	if err != nil {
		t.Fatal(err)
	}
	defer caller.Close()
	accepted, _ := p.raft.Accept()
	defer accepted.Close()
	for _, want := range []error{nil, io.EOF} {
		_, _ = caller.Write([]byte{1})
		if _, err := accepted.Read(make([]byte, 1)); err != want { //nolint:errorlint // Raft compares it so
			t.Errorf("got %v, want %v", err, want)
		}
		removed.Store(true)
	}
}

func TestACertificateOfTheCADoesNotPassForAKeyedServer(t *testing.T) {
	ca := tlstest.NewCA(t)
	caller := side{files: ca.Issue("web.example")}.dialer(t)
	caller.Keys = keyed(KeySources{LAN: keysOf("key"), PlainText: ended}).Keys
	for name, want := range map[string]bool{"shop.example": false, tlstest.ServerName: true} {
		conn, err := caller.dial(t.Context(), servePort(t, side{files: ca.Issue(name)}.dialer(t)), apiProtocol)
		if err == nil {
			_ = conn.Close()
		}
		if (err == nil) != want {
			t.Errorf("dialing a port with no key and a certificate for %s: %v", name, err)
		}
	}
}
