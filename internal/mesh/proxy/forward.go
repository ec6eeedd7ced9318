package proxy

import (
	"cmp"
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"slices"
	"time"

	"muster/internal/mesh/chain"
)

// queryMaxAge is how long a prepared query's result serves requests.
const queryMaxAge = time.Second

// forward sends the request to one of a resolver's instances, and the response to the caller.
func (x *exchange) forward(r *resolver, protocol string) {
	if !x.takeBody() {
		return
	}
	defer x.body.finish()
	var overall *time.Timer
	if x.requestTimeout+x.idleTimeout > 0 {
		ctx, cancel := context.WithCancelCause(x.ctx)
		defer cancel(nil)
		x.ctx = ctx
		overall = time.AfterFunc(cmp.Or(x.requestTimeout, math.MaxInt64), func() { cancel(errRequestTimeout) })
		defer overall.Stop()
		x.idle = time.AfterFunc(cmp.Or(x.idleTimeout, math.MaxInt64), func() { cancel(errIdleTimeout) })
		defer x.idle.Stop()
	}
	http2 := (chain.IsHTTP2(protocol) || x.grpc) && !x.websocket
	response, i := x.attempts(r, http2)
	if response == nil {
		return
	}
	defer i.leave(http2)
	defer response.Body.Close()
	x.body.commit()
	if response.StatusCode != http.StatusSwitchingProtocols {
		x.respond(response)
		return
	}
	if overall != nil {
		overall.Stop()
	}
	x.upgrade(response)
}

// touch notes that the request or its response has made progress.
func (x *exchange) touch() {
	if x.idleTimeout > 0 {
		x.idle.Reset(x.idleTimeout)
	}
}

func (i *instance) leave(http2 bool) {
	i.active.Add(-1)
	i.target.gate.leaveRequest(http2)
}

// attempts returns the response to pass on and its instance, which the caller must leave. If it returns nil, it has answered the request.
func (x *exchange) attempts(r *resolver, http2 bool) (*http.Response, *instance) {
	s := search{maxAge: queryMaxAge, hash: x.hash(r.balancer)}
	retry := retrier{Retries: x.retries}
	for {
		i, err := r.pick(x.ctx, &s)
		if err != nil && retry.afterNoConnection(x.ctx) {
			s.unreachable = nil
			continue
		}
		if err != nil {
			x.giveUp(stepOf(err), err)
			return nil, nil
		}
		x.reach(i)
		if err := i.target.gate.enterRequest(x.ctx, http2); err != nil {
			x.giveUp(stepLimit, err)
			return nil, nil
		}
		i.active.Add(1)
		response, err := x.send(i, http2)
		_, undelivered := errors.AsType[*dialError](err)
		x.sent = x.sent || !undelivered
		goesOn := x.ctx.Err() == nil && x.body.failure() == nil
		again := goesOn && x.judge(i, response, err, &s, &retry) && x.body.rewind()
		if err == nil && !again {
			return response, i
		}
		if err == nil {
			_ = response.Body.Close()
		}
		i.leave(http2)
		if !again && undelivered {
			x.giveUp(stepOf(err), err)
			return nil, nil
		}
		if !again {
			x.giveUp(stepResponse, fmt.Errorf("%s: %w", i.address, err))
			return nil, nil
		}
		if !undelivered {
			retry.pause(x.ctx)
		}
	}
}

// judge notes the outcome of an attempt, and reports whether another should follow.
func (x *exchange) judge(i *instance, response *http.Response, err error, s *search, retry *retrier) (again bool) {
	if errors.Is(err, errDenied) { // every other instance would deny it too
		return false
	}
	if _, undelivered := errors.AsType[*dialError](err); undelivered {
		s.missed(i, err)
		return true
	}
	status := http.StatusBadGateway
	if err == nil {
		status = response.StatusCode
	}
	i.target.observe(i, status)
	s.avoid = i
	return x.repeatable() && retry.after(response)
}

func (x *exchange) giveUp(at step, err error) {
	switch {
	case x.interrupted():
	case at == stepDenied:
		x.refuse("")
	default:
		x.fail(at, err)
	}
}

// send makes one attempt. If the service is known to have got nothing, its error is a *dialError.
func (x *exchange) send(i *instance, http2 bool) (*http.Response, error) {
	out := &http.Request{Method: x.r.Method, URL: x.url("localhost"), Host: x.request.Host, Header: x.request.Header, ContentLength: x.r.ContentLength}
	if http2 { // some servers of HTTP/1 take trailers for headers, which no permission has seen
		out.Trailer = x.r.Trailer
	}
	if i.target.listing == plainInstances && !i.target.origin.DisableAutoHostRewrite && net.ParseIP(i.host()) == nil {
		out.Host = i.host()
	}
	if _, named := out.Header["User-Agent"]; !named { // or net/http would name itself
		out.Header = out.Header.Clone()
		out.Header["User-Agent"] = noValue
	}
	if x.body != nil {
		out.GetBody = x.body.open
		out.Body, _ = x.body.open() // it is the first attempt, or rewind has succeeded
	}
	response, err := x.roundTrip(i, out, http2)
	if err != nil {
		return nil, err
	}
	if far := response.Header[undeliveredHeader]; len(far) > 0 && i.isProxy {
		_, _ = io.CopyN(io.Discard, response.Body, smallBuffer)
		_ = response.Body.Close()
		at := stepLocalService
		if slices.Contains(farSteps, step(far[0])) { // it becomes a label of the metrics
			at = step(far[0])
		}
		return nil, &dialError{at, errors.New("the instance's proxy could not pass the request on, and its log has the cause")}
	}
	return response, nil
}

func (x *exchange) roundTrip(i *instance, out *http.Request, http2 bool) (*http.Response, error) {
	if canTellSilence && !http2 && !x.websocket && (x.body == nil || x.body.whole) {
		return i.roundTripHTTP1(x.ctx, out, x.repeatable())
	}
	return i.transport(http2).RoundTrip(out.WithContext(x.ctx))
}

// hash returns the hash of the parts of the request that a balancer names, or 0 if it has none of them.
func (x *exchange) hash(balancer *chain.LoadBalancer) (hash uint64) {
	if !balancer.Hashes() {
		return 0
	}
	for _, policy := range balancer.HashPolicies {
		value := x.hashed(policy)
		if value != "" {
			hash = hashOf(hash, value)
		}
		if policy.Terminal && hash != 0 {
			break
		}
	}
	return hash
}

func (x *exchange) hashed(policy chain.HashPolicy) string {
	switch policy.Field {
	case "header":
		return x.request.Header.Get(policy.FieldValue)
	case "query_parameter":
		return x.r.URL.Query().Get(policy.FieldValue)
	case "cookie":
		if cookie, err := x.r.Cookie(policy.FieldValue); err == nil {
			return cookie.Value
		}
		config := policy.CookieConfig
		if config == nil || config.TTL == 0 && !config.Session {
			return ""
		}
		made := &http.Cookie{Name: policy.FieldValue, Value: cryptorand.Text(), Path: config.Path, MaxAge: int(math.Ceil(config.TTL.Seconds())), HttpOnly: true}
		x.cookies = append(x.cookies, made)
		return made.Value
	}
	return endpoint{address: x.peer}.host()
}
