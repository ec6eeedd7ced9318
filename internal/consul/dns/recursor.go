package dns

import "github.com/miekg/dns"

// maxRecursions is how many questions may wait for a recursor at once. It is
// below maxInFlight, so that dead recursors leave room for our own names.
const maxRecursions = 1024

// recurse returns the first answer or NXDOMAIN that a recursor gives to request, or nil.
func (l *lookup) recurse(request *dns.Msg) *dns.Msg {
	if len(l.Recursors) == 0 {
		return nil
	}
	if !l.recursions.TryAcquire(1) {
		return nil
	}
	defer l.recursions.Release(1)
	client := dns.Client{Net: "udp", Timeout: l.RecursorTimeout}
	if l.tcp {
		client.Net = "tcp"
	}
	upstream := request.Copy()
	for _, recursor := range pick(l.Recursors, len(l.Recursors), l.RecursorStrategy != "random") {
		upstream.Id = dns.Id() // the client's may be guessable
		reply, _, err := client.ExchangeContext(l.ctx, upstream, recursor)
		if err != nil {
			l.logger.Debug("recursor failed", "recursor", recursor, "error", err)
		} else if reply.Rcode == dns.RcodeSuccess || reply.Rcode == dns.RcodeNameError {
			return reply
		}
	}
	return nil
}
