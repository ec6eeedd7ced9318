package proxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
	"muster/internal/lib/proxyconf"
)

// authorizeTimeout is how long a connection waits for the agent if the proxy has a copy of the intentions.
const authorizeTimeout = time.Second

// unanswered reports whether err means that the agent could not decide a request, rather than that it refused the request.
func unanswered(err error) bool {
	code := client.Status(err)
	if code == http.StatusForbidden { // as from an agent that has restarted and has no servers yet
		return strings.Contains(err.Error(), proxyconf.TokenNotYetSeen)
	}
	return code == 0 || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
}

// authorize decides whether source, the verified peer of conn, may reach a service. It asks the agent,
// and without an answer goes by its last copy of the intentions. With neither, it refuses.
func (p *Proxy) authorize(ctx context.Context, in *intentions, conn *tls.Conn, source identity) connStatus {
	target := in.service
	copied := in.policy.Load()
	hasCopy := copied != nil
	if hasCopy && p.agentDown.Load() {
		if !p.probing.CompareAndSwap(false, true) {
			return p.decideFromCopy(in, copied, source)
		}
		defer p.probing.Store(false)
	}
	if hasCopy {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, authorizeTimeout)
		defer cancel()
	}
	answer, err := p.askAgent(ctx, target, conn.ConnectionState().PeerCertificates[0])
	agentDown := err != nil && unanswered(err)
	p.agentDown.Store(agentDown)
	switch {
	case agentDown && hasCopy:
		p.log.warn("the agent does not answer, so the last copy of the intentions decides", "error", err)
		return p.decideFromCopy(in, copied, source)
	case err != nil:
		p.log.warn("refused a connection: the agent did not say whether intentions allow it", "source", source.service, "error", err)
		return undecided
	case !answer.Authorized:
		p.logRefusal(source.service, target, answer.Reason)
		return denied
	}
	return connected
}

func (p *Proxy) askAgent(ctx context.Context, target string, cert *x509.Certificate) (answer api.AgentAuthorize, err error) {
	if err := p.authorizing.Acquire(ctx, 1); err != nil {
		return answer, err
	}
	defer p.authorizing.Release(1)
	_, err = p.agent.call(ctx, request{method: http.MethodPost, path: "/v1/agent/connect/authorize", body: api.AgentAuthorizeParams{
		Target: target, ClientCertURI: cert.URIs[0].String(),
		ClientCertSerial: strings.ReplaceAll(fmt.Sprintf("% x", cert.SerialNumber.Bytes()), " ", ":"),
	}}, &answer)
	return answer, err
}

func (p *Proxy) logRefusal(source, target, reason string) {
	p.log.warn("an intention refused a connection", "source", source, "destination", target, "reason", reason, "fix", intentionFix(source, target))
}
