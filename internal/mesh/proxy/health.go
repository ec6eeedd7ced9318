package proxy

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"time"

	"muster/internal/lib/proxyconf"
)

const maxEjection = 5 * time.Minute

// passiveSettings are a passive health check with its defaults, which are Envoy's.
type passiveSettings struct {
	interval, baseEjection time.Duration
	maxEjectedPercent      uint32
	serverErrors           threshold // any 5xx
	gatewayErrors          threshold // 502, 503 and 504
}

// A threshold says that so many failures in a row eject an instance, with a chance in percent.
type threshold struct{ failures, chance uint32 }

func (t threshold) reached(failures uint32) bool {
	return t.failures > 0 && failures >= t.failures && rand.N[uint32](100) < t.chance
}

func newPassiveSettings(c *proxyconf.PassiveHealthCheck) passiveSettings {
	c = cmp.Or(c, new(proxyconf.PassiveHealthCheck))
	return passiveSettings{
		interval: cmp.Or(c.Interval, 10*time.Second), baseEjection: *cmp.Or(c.BaseEjectionTime, new(30*time.Second)),
		maxEjectedPercent: *cmp.Or(c.MaxEjectionPercent, new(uint32(10))),
		serverErrors:      threshold{*cmp.Or(c.Consecutive5xx, new(cmp.Or(c.MaxFailures, 5))), *cmp.Or(c.EnforcingConsecutive5xx, new(uint32(100)))},
		gatewayErrors:     threshold{*cmp.Or(c.ConsecutiveGatewayFailure, new(uint32)), *cmp.Or(c.EnforcingConsecutiveGatewayFailure, new(uint32))},
	}
}

// health is what the proxy has seen of an instance. Its target's mu guards it.
type health struct {
	serverErrors, gatewayErrors uint32 // in a row
	ejections                   int
	ejectedUntil                time.Time
	unreachableUntil            time.Time
}

func (h *health) ejected() bool { return !h.ejectedUntil.IsZero() && time.Now().Before(h.ejectedUntil) }

func (h *health) passedOver() bool {
	return h.ejected() || !h.unreachableUntil.IsZero() && time.Now().Before(h.unreachableUntil)
}

func (t *target) markUnreachable(i *instance) {
	t.mu.Lock()
	defer t.mu.Unlock()
	i.health.unreachableUntil = time.Now().Add(failurePenalty)
}

// observe counts the status of an instance's response. A request that got none counts as a 502.
func (t *target) observe(i *instance, status int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := &i.health
	if status < http.StatusInternalServerError {
		h.serverErrors = 0
		h.gatewayErrors = 0
		return
	}
	h.serverErrors++
	h.gatewayErrors++
	if !isGatewayError(status) {
		h.gatewayErrors = 0
	}
	settings := t.limits.passive
	if !h.ejected() && (settings.serverErrors.reached(h.serverErrors) || settings.gatewayErrors.reached(h.gatewayErrors)) {
		t.eject(i)
	}
}

func isGatewayError(status int) bool {
	return status == http.StatusBadGateway || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout
}

// eject passes an instance over, for longer each time, unless too many are already. It needs t.mu.
func (t *target) eject(i *instance) {
	settings := t.limits.passive
	ejected := 0
	for _, other := range t.instances {
		if other.health.ejected() {
			ejected++
		}
	}
	if ejected > 0 && (ejected+1)*100 > int(settings.maxEjectedPercent)*len(t.instances) {
		return
	}
	h := &i.health
	forgiven := min(time.Since(h.ejectedUntil)/settings.interval, time.Duration(h.ejections)) // one for each interval since it came back
	h.ejections += 1 - int(forgiven)
	period := min(time.Duration(h.ejections)*settings.baseEjection, max(maxEjection, settings.baseEjection))
	*h = health{ejections: h.ejections, ejectedUntil: time.Now().Add(period), unreachableUntil: h.unreachableUntil}
	t.proxy.log.warn("an instance fails its requests, and is passed over", "upstream", t.name, "instance", i.address, "for", period)
}
