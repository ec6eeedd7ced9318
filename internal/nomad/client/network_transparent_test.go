//go:build linux && clients

package client_test

import (
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	consul "github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	"muster/internal/agent/agenttest"
)

// serveFarName answers every question on the node's port 53 with the other machine's address.
func serveFarName(t *testing.T) {
	conn, err := net.ListenPacket("udp", nodeIP+":53")
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	answer := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		if q := query.Question[0]; q.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass}, A: net.ParseIP(farIP)}}
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = dns.ActivateAndServe(nil, conn, answer) }()
}

func TestNetworkTransparentProxy(t *testing.T) {
	if agenttest.RunIsolated(t, stubResolver+"\necho nameserver "+nodeIP+" > /run/systemd/resolve/resolv.conf") {
		return
	}
	serveFarName(t)
	s, c := startMesh(t, `client { bridge_network_subnet_ipv6 = "fd00:a110:c8::/64" }`)
	allow(c, "front", "web")
	const alsoOn = "busybox httpd -h local -p 8081; busybox httpd -h local -p 8082; "
	s.submit("web", service, bridge(`port "http" { to = 8080 }`, `port "admin" { to = 8081 }`, "port \"fixed\" {\nstatic = 9000\nto = 8082\n}"),
		meshService("web", "transparent_proxy {\nexclude_inbound_ports = [\"admin\"]\nno_dns = true\n}", exposedIndex), sh("t", alsoOn+serve+"8080"))
	const exclusions = `transparent_proxy {
		uid = "4242"
		outbound_port = 16001
		exclude_outbound_ports = [81]
		exclude_outbound_cidrs = ["203.0.113.9/24"]
		exclude_uids = ["77"]
	}`
	const ask = `while :; do curl -sm 1 web.virtual.consul > local/new && mv local/new local/virtual; curl -sm 1 far.test > local/new && mv local/new local/far; sleep 0.2; done`
	s.submit("front", service, meshService("front", exclusions), sh("t", ask))
	web, front := s.reaches("web", "running"), s.reaches("front", "running")
	s.listed(c, "web", 1) // by its exposed check
	s.holds(front, "t/local/virtual", web.ID+"\n")

	// Inbound, only the excluded and the static ports lead to the task.
	own := web.NetworkStatus
	for _, address := range []string{own.Address, "[" + own.AddressIPv6 + "]"} {
		s.eventually("an answer on the excluded port of "+address, func() bool { return fetch(address, 8081) == web.ID })
		if fetch(address, 8080) == web.ID {
			t.Errorf("the service is reached on %s without the mesh", address)
		}
	}
	wantEqual(t, "the answer on the static port", fetchFrom("far", nodeIP, 9000), web.ID)
	wantEqual(t, "the answer on a mapped port", fetchFrom("far", nodeIP, portLabelled(web, "http")), "")
	wantEqual(t, "the answer on its own loopback", fetchFrom(web.ID, "127.0.0.1", 8080), web.ID)

	// Other names and addresses are passed on.
	for _, port := range []string{"80", "81"} {
		must(t, exec.Command("ip", "netns", "exec", "far", "busybox", "httpd", "-p", port, "-h", s.path(web, "t/local")).Run())
	}
	s.holds(front, "t/local/far", web.ID+"\n")
	lookUp := func(allocID string) netip.Addr {
		output := shell("ip netns exec %s busybox nslookup -type=a web.virtual.consul %s", allocID, nodeIP)
		address, _ := netip.ParseAddr(output[strings.LastIndex(output, " ")+1:])
		return address

	}
	wantEqual(t, "that the name is virtual", netip.MustParsePrefix("240.0.0.0/4").Contains(lookUp(front.ID)), true)
	wantEqual(t, "the address under no_dns", lookUp(web.ID).String(), farIP)

	// Once the proxy passes nothing on, only what is excluded gets out.
	c.Do(agenttest.Root, "PUT", "/v1/config", &consul.MeshConfigEntry{TransparentProxy: consul.TransparentProxyMeshConfig{MeshDestinationsOnly: true}}).Want(200)
	s.eventually("the proxy to refuse", func() bool { return fetchFrom(front.ID, farIP, 80) == "" })
	as := func(uid int) string {
		return shell("ip netns exec %s setpriv --reuid %d curl -sm 1 %s", front.ID, uid, farIP)
	}
	const farIPv6 = "[2001:db8::2]"
	wantEqual(t, "the answer on an excluded port", fetchFrom(front.ID, farIP, 81), web.ID)
	wantEqual(t, "the answer from an excluded subnet", fetchFrom(front.ID, "203.0.113.2", 80), web.ID)
	wantEqual(t, "the answers to an excluded user and another", fmt.Sprint(as(77), " ", as(78)), web.ID+" ")
	s.eventually("an answer by IPv6 on an excluded port", func() bool { return fetchFrom(front.ID, farIPv6, 81) == web.ID })
	wantEqual(t, "the answer by IPv6", fetchFrom(front.ID, farIPv6, 80), "")

	s.submit("same", service, once, meshService("same", `transparent_proxy { uid = "65534" }`), sh("t", idle, `user = "nobody"`))
	s.awaitEvent("same", "t", "has the transparent proxy's uid")
}

func TestDockerBehindATransparentProxy(t *testing.T) {
	if agenttest.RunIsolated(t, machines) {
		return
	}
	s, c := startMesh(t, startEngine(t, "private").plugin())
	allow(c, "front", "web")
	const ask = "until wget -qO- web.virtual.consul; do sleep 0.1; done; "
	s.submit("web", service, meshService("web", "transparent_proxy {}"), dockerTask("main", serveInBox+"8080", `kill_signal = "SIGKILL"`))
	s.submit("front", service, meshService("front", "transparent_proxy {}"), dockerTask("main", ask+idle, `kill_signal = "SIGKILL"`))
	s.holds(s.reaches("front", "running"), stdout, s.reaches("web", "running").ID+"\n")
}
