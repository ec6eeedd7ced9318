package enrol

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"muster/internal/api/wire"
	"muster/internal/cluster"
	"muster/internal/lib/tlsconf"
	"muster/internal/lib/wait"
)

const (
	// maxClockError is well below backdate, so that each agent accepts a certificate that another has just signed.
	maxClockError = 2 * time.Minute
	joinAttempts  = 3
	// joinHold is how long a request waits for a leader. An election takes up to 5 s by default.
	joinHold = 10 * time.Second
)

// A Joiner is a machine's side of joining.
type Joiner struct {
	code     Code
	id       Identity
	local    netip.Addr
	upstream *cluster.Upstream
}

var errOtherCluster = errors.New("its certificate is not from the CA that the invitation pins")

// pinned is the tlsconf.Managed of a machine that has only an invitation. It makes calls, and takes none.
type pinned struct {
	tlsconf.Managed
	own *tls.Certificate
	pin KeyID
}

func (p pinned) Certificate() *tls.Certificate { return p.own }

func (pinned) Watch(conn net.Conn, _ func() error) net.Conn { return conn }

// VerifyServer goes by the certificate's own time, so that a wrong clock can be reported as such.
func (p pinned) VerifyServer(chain []*x509.Certificate) error {
	i := slices.IndexFunc(chain, func(cert *x509.Certificate) bool { return keyOf(cert) == p.pin })
	if i < 1 || verifyChain(chain, chain[i], "", chain[0].NotAfter) != nil || !slices.ContainsFunc(chain[0].DNSNames, isServerName) {
		return errOtherCluster
	}
	return nil
}

// isServerName holds for the ServerName of any datacenter, and for no name that a client's certificate has.
func isServerName(name string) bool {
	labels := strings.Split(name, ".")
	return len(labels) == 3 && labels[1] != "node" && name == ServerName(labels[1])
}

// Contact finds the invitation's servers that can be reached, and checks that they are the cluster that it pins. Close the result.
func Contact(ctx context.Context, code Code, id Identity) (*Joiner, error) {
	own, err := id.pair()
	if err != nil {
		return nil, err
	}
	settings := new(tlsconf.Current)
	settings.Store(&tlsconf.Set{Managed: pinned{own: &own, pin: code.pin}})
	j := &Joiner{code: code, id: id}
	var (
		group     sync.WaitGroup
		mu        sync.Mutex // guards j.local, reachable and failures
		reachable []string
		failures  []error
	)
	for _, server := range code.servers {
		group.Go(func() {
			local, err := greet(ctx, server, settings.Load().ForEnrolling())
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failures = append(failures, fmt.Errorf("  %s: %w", server, err))
				return
			}
			j.local = local
			reachable = append(reachable, server.String())
		})
	}
	group.Wait()
	switch failure := errors.Join(failures...); {
	case reachable != nil:
	case errors.Is(failure, errOtherCluster):
		return nil, fmt.Errorf("the invitation is for another cluster than the one that answers, so its secret was not sent. Get a new one.\n%w", failure)
	default:
		return nil, fmt.Errorf("no server can be reached. See that their agents run, and that this TCP port is open to this machine.\n%w", failure)
	}
	j.upstream = cluster.NewUpstream(cluster.UpstreamConfig{
		Dialer: cluster.Dialer{TLS: settings, Enrols: true}, Servers: func() []string { return reachable }, HoldTimeout: joinHold,
	})
	return j, nil
}

// greet makes a handshake with a server, and returns this machine's address on the way to it.
func greet(ctx context.Context, server netip.AddrPort, settings *tls.Config) (netip.Addr, error) {
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: probeTimeout}, Config: settings}
	conn, err := dialer.DialContext(ctx, "tcp", server.String())
	if err != nil {
		return netip.Addr{}, err
	}
	defer conn.Close()
	return conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap(), nil
}

// Close drops the connections.
func (j *Joiner) Close() { j.upstream.Close() }

// LocalAddress returns the address from which this machine reaches the servers.
func (j *Joiner) LocalAddress() netip.Addr { return j.local }

func (j *Joiner) complete(a Applicant) Applicant {
	a.Secret = j.code.secret[:]
	a.Name = j.id.Name
	a.NodeID = j.id.NodeID
	return a
}

// Preview checks all that joining needs, and changes nothing. The caller gives the address and the ports, and listens on those.
func (j *Joiner) Preview(ctx context.Context, a Applicant) (p Preview, err error) {
	if err := call(ctx, j.upstream, previewPath, j.complete(a), &p); err != nil {
		return p, err
	}
	if err := checkClock(time.Now(), p.Now); err != nil {
		return p, err
	}
	// The leader's gossip port is the first.
	if err := probe(ctx, p.GossipPorts[0]); err != nil {
		return p, fmt.Errorf("the leader's gossip port cannot be reached. Open it to this machine, for TCP and UDP: %w", err)
	}
	return p, nil
}

func checkClock(own, leaders time.Time) error {
	ahead := own.Sub(leaders).Round(time.Second)
	if ahead.Abs() <= maxClockError {
		return nil
	}
	direction := "ahead of"
	if ahead < 0 {
		direction = "behind"
	}
	return fmt.Errorf("this machine's clock is %s %s the leader's, which says %s. Certificates need clocks within %s: set the wrong one, as with `timedatectl set-ntp true`",
		ahead.Abs(), direction, leaders.UTC().Format(time.RFC3339), maxClockError)
}

// Join uses the invitation up, and makes the machine a member.
func (j *Joiner) Join(ctx context.Context, a Applicant) (err error) {
	retry := wait.NewBackoff(time.Second, longestPause)
	for range joinAttempts {
		err = call(ctx, j.upstream, joinPath, j.complete(a), new(struct{}))
		if refusal, answered := errors.AsType[*wire.Error](err); err == nil || answered && refusal.Status < 500 {
			return err
		}
		retry.Sleep(ctx)
	}
	return fmt.Errorf("%w\nIf `muster cluster status` now lists %s, evict it and use a new invitation", err, j.id.Name)
}
