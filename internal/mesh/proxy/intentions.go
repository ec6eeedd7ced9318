package proxy

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"muster/internal/api/client"
	"muster/internal/mesh/access"
)

// intentions holds the copy of one service's intentions, and what is open under it.
type intentions struct {
	service      string
	policy       atomic.Pointer[access.Policy] // nil if the agent has given none
	noCopy       atomic.Bool                   // the agent has answered that it gives this proxy none
	connections  atomic.Int64
	openConns    tracker[*tls.Conn, identity] // those that carry TCP
	openRequests tracker[*admission, struct{}]
}

// followIntentions keeps the copy current. Consul and the last release of Muster give none. It calls answered after each answer or failure.
func (p *Proxy) followIntentions(ctx context.Context, in *intentions, answered func()) {
	start(ctx, p, watch[*access.Intentions]{
		what: fmt.Sprintf("the intentions of %q", in.service), path: access.IntentionsPath + in.service,
		absent: func(err error) bool { return client.Status(err) == http.StatusNotFound },
		handle: func(copied *access.Intentions, _ http.Header) error {
			defer answered()
			in.noCopy.Store(copied == nil)
			if copied == nil {
				in.policy.Store(nil)
				return nil
			}
			policy, err := access.Compile(ctx, *copied, in.policy.Load())
			in.policy.Store(policy) // nil after an error, and the agent then decides connections
			if err == nil {
				p.endDenied(ctx, in, policy)
			}
			return err
		},
		failed: func(err error) bool {
			if !unanswered(err) { // the copy could not be kept current
				in.noCopy.Store(true)
				in.policy.Store(nil)
			}
			answered()
			return false
		},
	})
}

func (p *Proxy) decideFromCopy(in *intentions, policy *access.Policy, source identity) connStatus {
	allowed, intention := policy.DecideConnection(source.trustDomain, source.service)
	if allowed {
		return connected
	}
	p.logRefusal(source.service, in.service, "by the last copy of the intentions: "+cmp.Or(intention, "the default is deny"))
	p.queueRefusal(access.Refusal{Source: source.service, Destination: in.service, Intention: intention, At: time.Now()})
	return denied
}
