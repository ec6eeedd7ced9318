package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"muster/internal/lib/wait"
)

// LeaderHeader names the leader, if it is known, in a server's 421: the reply
// which says that a request had no effect and belongs elsewhere.
const LeaderHeader = "X-Muster-Leader"

// ErrNoServers means that gossip knows of no server to ask.
var ErrNoServers = errors.New("No known Consul servers") //nolint:staticcheck // Consul's wording

const (
	// The pause between rounds of attempts grows from firstPause to longestPause.
	firstPause     = 10 * time.Millisecond
	longestPause   = 200 * time.Millisecond
	avoidFailedFor = 10 * time.Second // for this long, a server that failed is tried last
)

// UpstreamConfig is what an Upstream works with.
type UpstreamConfig struct {
	Dialer      Dialer
	Self        *Server         // nil on a client agent
	Servers     func() []string // the cluster ports of the servers that gossip knows
	HoldTimeout time.Duration   // 7 s if zero
	NoServers   error           // in place of ErrNoServers, unless nil
}

// An Upstream carries HTTP requests to whichever server can answer them.
type Upstream struct {
	config UpstreamConfig
	conns  *connPool

	mu        sync.Mutex
	leader    string // where the last request for the leader succeeded
	anyServer string // likewise for any server; picked at random, which spreads stale reads
	failed    map[string]time.Time
}

// NewUpstream returns an Upstream with no connections yet.
func NewUpstream(config UpstreamConfig) *Upstream {
	config.HoldTimeout = cmp.Or(config.HoldTimeout, DefaultHoldTimeout)
	return &Upstream{config: config, failed: map[string]time.Time{}, conns: newConnPool(func(ctx context.Context, address string) (net.Conn, error) {
		if self := config.Self; self != nil && address == self.Addr() { // it may be advertised through a NAT
			address = self.port.listener.Addr().String()
		}
		return config.Dialer.dial(ctx, address, apiProtocol)
	})}
}

// Close drops the connections.
func (u *Upstream) Close() { u.conns.close() }

// A Target is the server that a request needs.
type Target struct {
	Any     bool   // any server that has caught up will do; otherwise the leader
	Address string // if set, only the server at this address will do
	// Dedicated puts the request on a connection that carries no user's requests. A node's heartbeat needs that.
	Dedicated bool
	// Until, if set, is when a blocking query's wait ends, however many servers it goes to.
	Until time.Time
}

// Do sends a request, whose URL has no host, and fails over between servers
// until the hold timeout. A GET is repeated after any failure. Anything else is
// repeated only if it cannot have arrived, or was turned away; otherwise the
// error is ErrUnsure. A body without GetBody is sent at most once.
func (u *Upstream) Do(request *http.Request, target Target) (*http.Response, error) {
	ctx := request.Context()
	var tried []string
	var hint string
	var deadline time.Time
	retry := wait.NewBackoff(firstPause, longestPause)
	for {
		address := u.pick(target, hint, tried)
		if address == "" {
			return nil, cmp.Or(u.config.NoServers, ErrNoServers)
		}
		began := time.Now()
		reply, sent, err := u.try(request, address, target)
		switch {
		case err == nil && reply.StatusCode != http.StatusMisdirectedRequest:
			u.succeeded(target, address)
			return reply, nil
		case err == nil:
			why, _ := io.ReadAll(io.LimitReader(reply.Body, 1<<10))
			_ = reply.Body.Close()
			hint = reply.Header.Get(LeaderHeader)
			err = errors.New(string(why))
			if u.config.Dialer.Datacenter != "" && !slices.Contains(u.config.Servers(), hint) {
				hint = "" // an address on that datacenter's own network
			}
		default:
			hint = ""
			if !errors.Is(ctx.Err(), context.Canceled) { // a caller's timeout may come before the ping's
				u.markFailed(address)
			}
			if sent && request.Method != http.MethodGet {
				return nil, fmt.Errorf("%w: server %s: %w", ErrUnsure, address, err)
			}
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		// The hold timeout starts at a failure, since a blocking query may have waited a long time before that.
		if deadline.IsZero() || sent && began.Before(target.Until) && time.Since(began) > time.Second {
			deadline = time.Now().Add(u.config.HoldTimeout)
		}
		if time.Now().After(deadline) || target.Address != "" || sent && request.Body != nil && request.GetBody == nil {
			return nil, fmt.Errorf("%w (last tried %s: %w)", ErrNoLeader, address, err)
		}
		if slices.Contains(tried, address) { // there is no fresh server left to try
			retry.Sleep(ctx)
			tried = nil
		}
		tried = append(tried, address)
	}
}

func (u *Upstream) try(request *http.Request, address string, target Target) (reply *http.Response, sent bool, err error) {
	attempt := new(*request)
	attempt.URL = new(*request.URL)
	attempt.URL.Scheme = "http"
	attempt.URL.Host = address
	if !target.Until.IsZero() {
		attempt.URL.RawQuery += fmt.Sprintf("&wait=%dms", max(time.Until(target.Until).Milliseconds(), 0)+1)
	}
	if request.GetBody != nil {
		attempt.Body, _ = request.GetBody()
	}
	dialer := u.config.Dialer
	return u.conns.roundTrip(attempt, connKey{address, target.Dedicated, dialer.Keys.generation(dialer.remoteDC())})
}

// pick returns the best server not yet tried or, if all have been, one of those.
func (u *Upstream) pick(target Target, hint string, tried []string) string {
	if target.Address != "" {
		return target.Address
	}
	if self := u.config.Self; self != nil {
		if address, _ := self.raft.LeaderWithID(); address != "" {
			return string(address)
		}
	}
	u.mu.Lock()
	preferred := u.leader
	if target.Any {
		preferred = u.anyServer
	}
	u.mu.Unlock()
	servers := u.config.Servers()
	if !slices.Contains(servers, preferred) {
		preferred = ""
	}
	for _, address := range []string{hint, preferred} {
		if address != "" && !slices.Contains(tried, address) && !u.failedRecently(address) {
			return address
		}
	}
	servers = slices.Clone(servers)
	rand.Shuffle(len(servers), func(i, j int) { servers[i], servers[j] = servers[j], servers[i] })
	rank := func(address string) (n int) {
		// A server that answered is asked again before a server that did not, which may take seconds to fail again.
		if u.failedRecently(address) && address != hint {
			n += 2
		}
		if slices.Contains(tried, address) {
			n++
		}
		return n
	}
	if len(servers) == 0 {
		return ""
	}
	return slices.MinFunc(servers, func(a, b string) int { return rank(a) - rank(b) })
}

func (u *Upstream) succeeded(target Target, address string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.failed, address)
	if target.Any {
		u.anyServer = address
	} else if target.Address == "" {
		u.leader = address
	}
}

func (u *Upstream) markFailed(address string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for other, at := range u.failed {
		if time.Since(at) > avoidFailedFor {
			delete(u.failed, other)
		}
	}
	u.failed[address] = time.Now()
}

func (u *Upstream) failedRecently(address string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return time.Since(u.failed[address]) < avoidFailedFor
}
