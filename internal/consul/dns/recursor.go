package dns

import (
	wire "github.com/miekg/dns"
)

// maxRecursions is how many questions may wait for a recursor at once. It is
// below maxInFlight, so that dead recursors leave room for our own names.
const maxRecursions = 1024

// recurse returns the first verdict that a recursor gives on request, or nil.
func (l *lookup) recurse(request *wire.Msg) *wire.Msg {
	if len(l.Recursors) == 0 || !l.recursions.TryAcquire(1) {
		return nil
	}
	defer l.recursions.Release(1)
	client := wire.Client{Net: "udp", Timeout: l.RecursorTimeout}
	if l.tcp {
		client.Net = "tcp"
	}
	upstream := request.Copy()
	for _, recursor := range pick(l.Recursors, len(l.Recursors), l.RecursorStrategy != "random") {
		upstream.Id = wire.Id() // the client's may be guessable
		reply, _, err := client.ExchangeContext(l.ctx, upstream, recursor)
		if err != nil {
			l.logger.Debug("recursor failed", "recursor", recursor, "error", err)
		} else if reply.Rcode == wire.RcodeSuccess || reply.Rcode == wire.RcodeNameError {
			return reply
		}
	}
	return nil
}
