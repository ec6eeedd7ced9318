package dns

import (
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// recursor starts a server that answers every question with rcode and, for NOERROR, with address.
func recursor(t *testing.T, rcode int, address string) (string, *atomic.Int32) {
	asked := new(atomic.Int32)
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, request *dns.Msg) {
		asked.Add(1)
		reply := new(dns.Msg).SetRcode(request, rcode)
		if rcode == dns.RcodeSuccess {
			reply.Answer = []dns.RR{addressRecord(request.Question[0].Name, netip.MustParseAddr(address), time.Minute)}
		}
		_ = w.WriteMsg(reply)
	})
	tcp, udp, err := bind(netip.MustParseAddrPort(loopback))
	if err != nil {
		t.Fatal(err)
	}
	for _, server := range []*dns.Server{{Listener: tcp, Handler: handler}, {PacketConn: udp, Handler: handler}} {
		go func() { _ = server.ActivateAndServe() }()
	}
	t.Cleanup(func() { _, _ = tcp.Close(), udp.Close() })
	return tcp.Addr().String(), asked
}

func TestRecursors(t *testing.T) {
	f := start(t)
	refusing, _ := recursor(t, dns.RcodeRefused, "")
	denying, _ := recursor(t, dns.RcodeNameError, "")
	first, asked := recursor(t, dns.RcodeSuccess, "192.0.2.1")
	second, _ := recursor(t, dns.RcodeSuccess, "192.0.2.2")
	use := func(recursors ...string) { f.configure(func(o *Options) { o.Recursors = recursors }) }

	use(first)
	f.want(map[string]string{"nope.service.consul": "NXDOMAIN"})
	if asked.Load() != 0 {
		t.Error("a name of ours went to a recursor")
	}
	use(refusing, first, second)
	f.want(map[string]string{"example.com": "60 A 192.0.2.1", "+tcp example.com": "60 A 192.0.2.1"})
	use(denying, first)
	f.want(map[string]string{"example.com": "NXDOMAIN", "9.9.9.10.in-addr.arpa PTR": "NXDOMAIN"})
	use(refusing)
	f.want(map[string]string{"example.com": "SERVFAIL"})

	silent := must(net.ListenPacket("udp", loopback))
	defer silent.Close()
	f.configure(func(o *Options) {
		o.Recursors, o.RecursorTimeout = []string{silent.LocalAddr().String()}, 20*time.Millisecond
	})
	f.want(map[string]string{"example.com": "SERVFAIL"})

	f.configure(func(o *Options) { o.Recursors, o.RecursorStrategy = []string{first, second}, "random" })
	seen := map[string]bool{}
	for range 64 {
		seen[summary(f.dig("example.com"))] = true
	}
	if len(seen) != 2 {
		t.Errorf("random recursors gave %v", seen)
	}

	f.dns.recursions.TryAcquire(maxRecursions)
	f.want(map[string]string{"example.com": "SERVFAIL", "0a000001.addr.consul": blue})
}

func TestHostNamesBecomeAliases(t *testing.T) {
	f := start(t)
	f.register("n1", "10.0.0.1", `"Service": {"Service": "inner", "Address": "n1.node.consul", "Port": 1}`)
	f.register("far", "db.example.com", `"Service": {"Service": "outer", "Port": 1}`)
	f.register("ping", "pong.node.consul", "")
	f.register("pong", "ping.node.consul", "")
	f.want(map[string]string{
		"inner.service.consul":     blue + "; 0 CNAME n1.node.consul.",
		"inner.service.consul SRV": "0 SRV 1 1 1 n1.node.consul.; +n1.node.consul. A 10.0.0.1",
		"outer.service.consul":     "0 CNAME db.example.com.",
		"ping.node.consul":         "0 CNAME ping.node.consul.; 0 CNAME pong.node.consul.",
	})
	upstream, _ := recursor(t, dns.RcodeSuccess, "192.0.2.1")
	f.configure(func(o *Options) { o.Recursors = []string{upstream} })
	f.want(map[string]string{
		"far.node.consul":          "0 CNAME db.example.com.; 60 A 192.0.2.1",
		"outer.service.consul SRV": "0 SRV 1 1 1 db.example.com.; +db.example.com. A 192.0.2.1",
	})
	f.register("n1", "10.0.0.1", `"Service": {"Service": "outer", "Port": 1}`)
	f.want(map[string]string{"outer.service.consul": blue})
}
