// Package dns answers for the catalog over DNS, and passes other names on to recursors.
//
// Server.pack handles one message: lookup.respond (reply.go) parses the name (name.go), reads
// the catalog from a Source (source.go) and builds the records (lookup.go).
package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"
	"golang.org/x/sync/semaphore"

	"muster/internal/lib/metric"
	"muster/internal/lib/stack"
)

// maxInFlight is how many queries may be at work at once; more get SERVFAIL.
const maxInFlight = 4096

// A Server answers DNS queries on any number of addresses.
type Server struct {
	source     Source
	datacenter string
	logger     hclog.Logger
	current    atomic.Pointer[settings]

	inFlight, recursions, connections *semaphore.Weighted

	stopped   context.Context
	stop      context.CancelFunc
	listeners []*dns.Server
	group     sync.WaitGroup
}

// New returns a server that listens nowhere yet.
func New(source Source, datacenter string, options Options, logger hclog.Logger) *Server {
	s := &Server{
		source: source, datacenter: strings.ToLower(datacenter), logger: logger,
		inFlight: semaphore.NewWeighted(maxInFlight), recursions: semaphore.NewWeighted(maxRecursions), connections: semaphore.NewWeighted(maxConnections),
	}
	s.stopped, s.stop = context.WithCancel(context.Background())
	s.Reload(options)
	return s
}

// Reload makes later queries follow options.
func (s *Server) Reload(options Options) { s.current.Store(newSettings(options)) }

// Listen serves UDP and TCP on address until Close, and returns it with the
// port that it got. It must not run at the same time as another Listen or Close.
func (s *Server) Listen(address netip.AddrPort) (netip.AddrPort, error) {
	tcp, udp, err := bind(address)
	if err != nil {
		return address, fmt.Errorf("DNS port: %w", err)
	}
	udpErr := s.serve(&dns.Server{PacketConn: packetConn(udp, address), UDPSize: dns.DefaultMsgSize, MsgAcceptFunc: acceptUDP, Handler: s.handler(false)})
	tcpErr := s.serve(&dns.Server{Listener: limitedListener{tcp, s.connections}, Handler: s.handler(true)})
	return tcp.Addr().(*net.TCPAddr).AddrPort(), errors.Join(udpErr, tcpErr)
}

// packetConn hides the type of a socket that is bound to one address. On a *net.UDPConn the library reads and sets
// each packet's local address, which only a socket on all addresses needs.
func packetConn(udp *net.UDPConn, address netip.AddrPort) net.PacketConn {
	if address.Addr().IsUnspecified() {
		return udp
	}
	return struct{ net.PacketConn }{udp}
}

// acceptUDP is the first code of ours on the goroutine that the library starts for each packet.
func acceptUDP(header dns.Header) dns.MsgAcceptAction {
	stack.Grow()
	return dns.DefaultMsgAcceptFunc(header)
}

// bind opens both sockets on one port. A port that was free for TCP may be taken for UDP.
func bind(address netip.AddrPort) (tcp *net.TCPListener, udp *net.UDPConn, err error) {
	const attempts = 16
	for range attempts {
		tcp, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		if err != nil {
			break
		}
		udp, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(tcp.Addr().(*net.TCPAddr).AddrPort()))
		if err == nil {
			break
		}
		_ = tcp.Close()
		if address.Port() != 0 {
			break
		}
	}
	return tcp, udp, err
}

func (s *Server) serve(listener *dns.Server) error {
	started := make(chan error, 2)
	listener.NotifyStartedFunc = func() { started <- nil }
	s.listeners = append(s.listeners, listener)
	s.group.Go(func() {
		err := listener.ActivateAndServe()
		started <- err
		if err != nil {
			s.logger.Error("a DNS listener stopped", "error", err)
		}
	})
	return <-started
}

func (s *Server) handler(tcp bool) dns.HandlerFunc {
	return func(w dns.ResponseWriter, request *dns.Msg) {
		packet, err := s.pack(request, tcp)
		if err != nil {
			s.logger.Error("a DNS reply could not be made", "error", err)
			packet, _ = new(dns.Msg).SetRcode(request, dns.RcodeServerFailure).Pack()
		}
		if _, err := w.Write(packet); err != nil && tcp {
			_ = w.Close()
		}
	}
}

var (
	// queryTimer times every query, reverse look-ups included.
	queryTimer   = metric.Timer{Name: "dns.domain_query"}
	reverseTimer = metric.Timer{Name: "consul.dns.ptr_query"}
)

func (s *Server) pack(request *dns.Msg, tcp bool) (packet []byte, err error) {
	if len(request.Question) != 1 { // the header may count a question that is not there
		return new(dns.Msg).SetRcodeFormatError(request).Pack()
	}
	if !s.inFlight.TryAcquire(1) {
		return new(dns.Msg).SetRcode(request, dns.RcodeServerFailure).Pack()
	}
	defer s.inFlight.Release(1)
	began := time.Now()
	defer queryTimer.Since(began)
	if request.Question[0].Qtype == dns.TypePTR {
		defer reverseTimer.Since(began)
	}
	defer func() { // the library would let a panic end the process
		if cause := recover(); cause != nil {
			err = fmt.Errorf("bug: %v\n%s", cause, debug.Stack())
		}
	}()
	current := s.current.Load()
	l := lookup{Server: s, settings: current, ctx: s.stopped, req: Request{Name: request.Question[0].Name, Freshness: current.Freshness}, tcp: tcp}
	return l.respond(request).Pack()
}

// Close stops listening and waits for the queries at work.
func (s *Server) Close() {
	s.stop()
	for _, listener := range s.listeners {
		_ = listener.Shutdown() // it fails only if the listener is not running
	}
	s.group.Wait()
}
