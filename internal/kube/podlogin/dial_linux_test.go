package podlogin

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"
)

// silence makes an address drop new connections, as that of a pod on a dead node does.
func silence(t *testing.T, at netip.AddrPort) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Close(fd) })
	if err := cmp.Or(syscall.Bind(fd, &syscall.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}), syscall.Listen(fd, 0)); err != nil {
		t.Fatal(err)
	}
	filler, err := net.Dial("tcp", at.String()) // the queue holds one
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { filler.Close() })
}

// resolveTo has every name stand for addresses, in that order.
func resolveTo(t *testing.T, addresses ...netip.Addr) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	answer := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, question := new(dns.Msg).SetReply(query), query.Question[0]
		reply.Authoritative = true
		for _, address := range addresses {
			if question.Qtype == dns.TypeA {
				reply.Answer = append(reply.Answer, &dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: address.AsSlice()})
			}
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = dns.ActivateAndServe(nil, socket, answer) }() // it ends with the socket
	before := net.DefaultResolver
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", socket.LocalAddr().String())
	}}
	t.Cleanup(func() {
		net.DefaultResolver = before
		socket.Close()
	})
}

func TestADeadServerIsPassedOver(t *testing.T) {
	dead := netip.MustParseAddr("127.0.0.2")
	// An agent's own dials would race with the change of resolver.
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `"127.0.0.1:8300"`) }))
	defer server.Close()
	live := netip.MustParseAddrPort(server.Listener.Addr().String())
	silence(t, netip.AddrPortFrom(dead, live.Port()))
	resolveTo(t, dead, live.Addr())

	session, err := Open(t.Context(), Config{Server: fmt.Sprint("http://servers.test:", live.Port())})
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	client, err := api.NewClient(session.API())
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), loginTimeout)
	defer cancel()
	if _, err := client.Status().LeaderWithQueryOptions(new(api.QueryOptions).WithContext(ctx)); err != nil {
		t.Error(err)
	}
}
