package proxy

import (
	"context"
	"net"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/semaphore"

	"muster/internal/lib/wait"
)

const (
	virtualSuffix   = ".virtual.consul."
	recursorTimeout = 2 * time.Second
	maxRecursing    = 256 // queries at once
)

// holdDNS answers DNS on a port of loopback, at least until holder ends. It gives the virtual IPs that the
// proxy knows, so that a name resolves just when a connection to it would work, even with the agent away.
func (p *Proxy) holdDNS(holder context.Context, port int) {
	p.dns.hold(holder, p.alive, port, func(ctx context.Context) struct{} {
		recursing := semaphore.NewWeighted(maxRecursing)
		for _, network := range []string{"udp", "tcp"} {
			handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { _ = w.WriteMsg(p.resolve(ctx, query, network, recursing)) })
			p.workers.Go(func() { p.serveDNS(ctx, network, tcp(loopback, port).address, handler) })
		}
		return struct{}{}
	})
}

func (p *Proxy) serveDNS(ctx context.Context, network, address string, handler dns.Handler) {
	for ctx.Err() == nil {
		server := &dns.Server{Net: network, Addr: address, Handler: handler, UDPSize: dns.DefaultMsgSize}
		server.NotifyStartedFunc = func() { context.AfterFunc(ctx, func() { _ = server.Shutdown() }) }
		if err := server.ListenAndServe(); err != nil {
			p.log.warn("cannot listen, and will keep trying", "for", "DNS", "error", err)
		}
		wait.Sleep(ctx, lastRetry)
	}
}

// resolve answers a query that has one question.
func (p *Proxy) resolve(ctx context.Context, query *dns.Msg, network string, recursing *semaphore.Weighted) *dns.Msg {
	current := p.plan.Load()
	failure := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	if current == nil || len(query.Question) != 1 {
		return failure
	}
	question := query.Question[0]
	if service, virtual := strings.CutSuffix(strings.ToLower(question.Name), virtualSuffix); virtual {
		reply := new(dns.Msg).SetReply(query)
		reply.RecursionAvailable = true
		address, known := current.virtualNames[service]
		if !known {
			reply.Rcode = dns.RcodeNameError
		} else if question.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: address.AsSlice()}}
		}
		return reply
	}
	if !recursing.TryAcquire(1) {
		return failure
	}
	defer recursing.Release(1)
	client := dns.Client{Net: network, Timeout: recursorTimeout}
	for _, recursor := range current.recursors {
		if reply, _, err := client.ExchangeContext(ctx, query, net.JoinHostPort(recursor, "53")); err == nil {
			reply.Compress = true
			return reply
		}
	}
	return failure
}
