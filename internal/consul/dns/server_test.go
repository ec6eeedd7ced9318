package dns

import (
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestJunkDoesNoHarm(t *testing.T) {
	f := withWeb(t)
	valid := must(new(dns.Msg).SetQuestion("web.service.consul.", dns.TypeSRV).SetEdns0(1232, false).Pack())
	random := rand.New(rand.NewPCG(1, 1))
	for n := range 400 {
		packet := slices.Clone(valid[:min(n, len(valid))])
		if n > len(valid) {
			packet[random.IntN(len(packet))] = byte(random.Uint32())
		}
		for network, prefix := range map[string][]byte{"udp": nil, "tcp": {0, byte(len(packet))}} {
			conn := must(net.Dial(network, f.address))
			must(conn.Write(append(prefix, packet...)))
			_ = conn.Close()
		}
		f.want(map[string]string{"web.service.consul": both})
	}
}

func TestAnUnknownEDNSVersionIsRefused(t *testing.T) {
	request := new(dns.Msg).SetQuestion("consul.", dns.TypeSOA).SetEdns0(1232, false)
	request.IsEdns0().SetVersion(1)
	if reply := must(dns.Exchange(request, start(t).address)); reply.Rcode != dns.RcodeBadVers {
		t.Errorf("got %v", reply)
	}
}

func TestPastItsLimitsTheServerRefusesAtOnce(t *testing.T) {
	f := withWeb(t)
	f.dns.inFlight.TryAcquire(maxInFlight)
	f.want(map[string]string{"web.service.consul": "SERVFAIL"})
	f.dns.inFlight.Release(maxInFlight)

	f.dns.connections.TryAcquire(maxConnections)
	conn := must(net.Dial("tcp", f.address))
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("a connection too many got %v", err)
	}
	f.dns.connections.Release(1)
	f.want(map[string]string{"+tcp web.service.consul": both})
	if err := f.dns.connections.Acquire(t.Context(), 1); err != nil {
		t.Errorf("the seat was not given back: %v", err)
	}
}

// Whatever a name is taken to ask for comes from the name.
func FuzzParseName(f *testing.F) {
	for _, seed := range []string{
		"", "service", "a.b.web.service.dc1", "_web._tcp", "_._.query", "web.service.x.port.y.dc.default.ns", "dc.dc.dc",
		`a\.b\000.node`, "0a000001.addr", "1.0.0.10.in-addr.arpa", strings.Repeat("a.", 32) + "ip6.arpa",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		labels := labelsOf(text + ".")
		if address, ok := parseReverse(labels); ok && !address.IsValid() {
			t.Errorf("%q is the reverse name of no address", text)
		}
		n, ok := parseName(labels)
		if !ok {
			return
		}
		for _, part := range []string{n.subject, n.tag, n.port, n.datacenter} {
			if !strings.Contains(strings.Join(labels, "."), part) {
				t.Errorf("%q gives %+v", text, n)
			}
		}
		if n.subject != "" && !slices.Contains([]kind{serviceKind, nodeKind, queryKind, addrKind}, n.kind) {
			t.Errorf("%q gives %+v", text, n)
		}
	})
}
