package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
)

// A caller is a connection to the cluster port, with what its other end has proved.
type caller struct {
	net.Conn
	guarded   bool // the port requires a gossip key or a certificate for Raft
	secure    bool // the connection uses TLS
	keyed     bool // that TLS is the kind that is derived from the gossip key; a scheduler node uses it without having the key
	certified bool // the caller showed an agent's certificate from the configured CA or from the mesh CA

	operator atomic.Bool // the caller is on loopback, and Authenticated has accepted it for that reason

	keys  *PortKeys
	chain []*x509.Certificate
	key   atomic.Pointer[[]byte] // the gossip key that chain was last found to prove
}

var errKeyRemoved = errors.New("the gossip key that this connection proved has been removed")

// provesOneOf reports whether the caller holds one of keys. A rotation may change the keys while the caller is connected.
func (c *caller) provesOneOf(keys [][]byte) bool {
	if known := c.key.Load(); known != nil && containsKey(keys, *known) {
		return true
	}
	key := proven(c.chain, keys)
	if key != nil {
		c.key.Store(&key)
	}
	return key != nil
}

// checkAPI returns why the caller may make no further request.
func (c *caller) checkAPI() error {
	switch {
	case c.keys == nil:
	case !c.secure:
		return c.keys.sources().PlainText.CheckAPI()
	case c.key.Load() != nil && !c.provesOneOf(c.keys.gossip()):
		return errKeyRemoved
	}
	return nil
}

// checkRaft returns why a caller without a server's certificate may not speak Raft.
func (c *caller) checkRaft() error {
	if c.keys == nil || c.provesOneOf(c.keys.lan()) {
		return nil
	}
	return c.keys.sources().PlainText.CheckRaft()
}

// A raftCaller is a Raft connection that ends once its caller would be refused, as when its gossip key is removed.
type raftCaller struct{ *caller }

func (c raftCaller) Read(p []byte) (int, error) {
	n, err := c.caller.Read(p)
	if c.checkRaft() != nil {
		return 0, io.EOF
	}
	return n, err
}

type callerKey struct{}

func withCaller(ctx context.Context, conn net.Conn) context.Context {
	if c, ok := conn.(*caller); ok {
		return context.WithValue(ctx, callerKey{}, c)
	}
	return ctx
}

// Authenticated reports whether a request on the cluster port comes from an agent that
// has shown a certificate or the gossip key, or is on this machine's loopback. Tasks share
// loopback, so on a port that requires a key or a certificate, loopback counts only for root and for the agent's own user.
func Authenticated(ctx context.Context) bool {
	c, ok := ctx.Value(callerKey{}).(*caller)
	if !ok {
		return false
	}
	if c.certified || c.key.Load() != nil || c.operator.Load() {
		return true
	}
	from, isTCP := c.RemoteAddr().(*net.TCPAddr)
	if isTCP && from.IP.IsLoopback() && (!c.guarded || dialedByOperator(from, c.LocalAddr().(*net.TCPAddr))) {
		c.operator.Store(true)
	}
	return c.operator.Load()
}

// PeerCertificate returns the certificate that the caller of a request on the cluster port has shown, or nil.
// The caller holds its key, but the rest of it may not have been verified.
func PeerCertificate(ctx context.Context) *x509.Certificate {
	if c, ok := ctx.Value(callerKey{}).(*caller); ok && len(c.chain) > 0 {
		return c.chain[0]
	}
	return nil
}

// PeerAddress returns the address from which a request on the cluster port came.
func PeerAddress(ctx context.Context) netip.Addr {
	if c, ok := ctx.Value(callerKey{}).(*caller); ok {
		from, _ := c.RemoteAddr().(*net.TCPAddr)
		return from.AddrPort().Addr().Unmap()
	}
	return netip.Addr{}
}

// LacksKey reports whether a request came over the TLS that is derived from the gossip key, from a caller that did not prove the key.
func LacksKey(ctx context.Context) bool {
	c, ok := ctx.Value(callerKey{}).(*caller)
	return ok && c.keyed && c.key.Load() == nil && !c.certified
}

// ErrPlainTextEnded refuses an agent that cannot speak TLS, when trying again will not help.
var ErrPlainTextEnded = errors.New("this cluster has a gossip key and no longer takes plain text on the cluster port")

// checkCallers refuses the callers that fail checkAPI. It replies, so that the sender can say why and knows that its
// request had no effect. It then ends the connection, since a new one may use TLS or a newer gossip key.
func checkCallers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := r.Context().Value(callerKey{}).(*caller).checkAPI()
		if err == nil {
			next.ServeHTTP(w, r)
			return
		}
		status := http.StatusMisdirectedRequest
		if errors.Is(err, ErrPlainTextEnded) {
			status = http.StatusConflict
		}
		w.Header().Set("Connection", "close") // In HTTP/2 the server sends GOAWAY for this.
		http.Error(w, err.Error(), status)
	})
}
