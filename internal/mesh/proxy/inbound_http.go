package proxy

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"muster/internal/mesh/access"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/match"
)

const (
	clientCertHeader = "X-Forwarded-Client-Cert"
	// askAgainAfter is how long the agent's answer for a connection stands, if the agent gives no copy of the intentions.
	askAgainAfter = time.Second
)

// A peer is the verified source of a connection from the mesh.
type peer struct {
	identity
	conn       *tls.Conn
	clientCert []string // the value of clientCertHeader

	mu      sync.Mutex
	status  connStatus
	askedAt time.Time
}

func (p *Proxy) serveInboundHTTP(conn *tls.Conn, in *inbound, source identity) {
	state := conn.ConnectionState()
	cert := state.PeerCertificates[0]
	from := &peer{identity: source, conn: conn}
	from.clientCert = []string{fmt.Sprintf("By=%s;Hash=%x;URI=%s", in.credentials.leaf.cert.Leaf.URIs[0], sha256.Sum256(cert.Raw), cert.URIs[0])}
	service := in.intentions.service
	p.serveHTTP(&httpConn{Conn: conn, set: &p.public, direction: inward, source: source.service, handle: func(latest *plan, x *exchange) bool {
		in := latest.inboundFor(state.ServerName)
		if in == nil || in.intentions.service != service {
			return false
		}
		in.serveRequest(x, from)
		return true
	}}, in.maxHeaderBytes)
}

// serveRequest passes a request that intentions allow to the service.
func (in *inbound) serveRequest(x *exchange, from *peer) {
	x.destination = in.intentions.service
	x.dropHeader(clientCertHeader)
	if settings := x.plan.mesh.HTTP; settings == nil || !settings.SanitizeXForwardedClientCert {
		x.request.Header[clientCertHeader] = from.clientCert
	}
	ctx, cancel := context.WithCancelCause(x.ctx)
	defer cancel(nil)
	x.ctx = ctx
	a := &admission{revoke: cancel, from: from, began: x.began, ended: ctx.Done(), request: access.Request{
		TrustDomain: from.trustDomain, Source: from.service, Request: x.request, KeepSlashes: x.plan.normalization.PathWithEscapedSlashesAction == entry.KeepUnchanged,
	}}
	policy := in.intentions.policy.Load()
	if !in.admit(x, a, policy) {
		return
	}
	untrack := in.intentions.openRequests.add(a, struct{}{})
	defer untrack()
	if latest := in.intentions.policy.Load(); latest != policy && latest != nil { // endDenied may have missed this request
		x.proxy.decideAgain(ctx, in.intentions, latest, a)
	}
	x.requestTimeout = in.requestTimeout
	x.idleTimeout = in.idleTimeout
	x.forward(in.local(), in.protocol)
}

// admit reports whether a request may go on. If not, it has answered it.
func (in *inbound) admit(x *exchange, a *admission, policy *access.Policy) bool {
	p := x.proxy
	if policy == nil && !in.intentions.noCopy.Load() { // only the copy names the header that carries a token's payload, which a caller could forge
		x.fail(stepIntentions, errors.New("the proxy has no copy of the intentions yet"))
		return false
	}
	if policy == nil {
		status := a.from.ask(x.ctx, p, in.intentions)
		if status == denied {
			x.refuse("")
		} else if status != connected {
			x.fail(stepIntentions, errors.New("the proxy has no copy of the intentions, and its agent does not answer"))
		}
		return status == connected
	}
	verdict, err := policy.DecideRequest(x.ctx, &a.request)
	switch {
	case errors.Is(err, match.ErrAmbiguous):
		x.reject(http.StatusBadRequest, err.Error())
	case err != nil:
		x.fail(stepKeys, err)
	case !verdict.Allowed:
		x.refuse(p.recordRefusal(x.ctx, in.intentions.service, &a.request, verdict))
	default:
		x.request.Header = policy.Forward(&a.request)
		return true
	}
	return false
}

func (from *peer) ask(ctx context.Context, p *Proxy, in *intentions) connStatus {
	from.mu.Lock()
	defer from.mu.Unlock()
	if time.Since(from.askedAt) > askAgainAfter || from.status == undecided {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		from.status = p.authorize(ctx, in, from.conn, from.identity)
		from.askedAt = time.Now()
	}
	return from.status
}
