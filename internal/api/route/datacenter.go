package route

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"muster/internal/acl"
	"muster/internal/cluster"
)

const (
	crossingsHeader = "X-Muster-Crossings" // how often a request has crossed the WAN, if it has
	markHeader      = "X-Muster-Mark"      // in a reply across the WAN: Federation.Mark

	maxCrossings = 2 // to the datacenter that was asked for, and from there to the primary
)

// A Federation is a server's way to other datacenters.
type Federation interface {
	// Datacenters returns this one and then the others, nearest first.
	Datacenters() []string
	// Link returns the way to another datacenter's servers, or an *Error that says why there is none.
	Link(datacenter string) (*Link, error)
	// Verify reports whether secret is that of the server with that name in WAN gossip.
	Verify(name string, secret acl.Secret) bool
	// Mark returns how far the replicated data has come here. AwaitCopy gives the
	// local copy a moment to reach a mark of the primary's.
	Mark() uint64
	AwaitCopy(ctx context.Context, mark uint64)
}

// An elsewhere is the error of a request that has had no effect, and belongs in that datacenter.
type elsewhere string

func (e elsewhere) Error() string {
	return fmt.Sprintf("the request belongs in datacenter %q", string(e))
}

// NoPath refuses a datacenter that is not known.
func NoPath(datacenter string) error { return BadRequest("No path to datacenter %.64q", datacenter) }

// CheckDatacenter returns nil for this datacenter's name, or none. For any other, the handler
// returns its error before it has done anything, and the request goes there if its route can.
func (r *Request) CheckDatacenter(name string) error {
	switch {
	case name == "" || strings.EqualFold(name, r.router.config.Datacenter):
		return nil
	case r.route.Local && !r.route.roams() || r.API() == Nomad:
		return BadRequest("No path to datacenter %.64q: this agent answers that request itself", name)
	}
	return elsewhere(strings.ToLower(name))
}

// CheckPrimary is CheckDatacenter for the primary, where a write to replicated data belongs.
func (r *Request) CheckPrimary() error { return r.CheckDatacenter(r.router.config.Primary) }

// Abroad reports whether the request came from another datacenter.
func (r *Request) Abroad() bool { return r.origin != nil && r.origin.crossings > 0 }

// Datacenters returns the known ones, this one first and then the nearest.
func (r *Request) Datacenters() []string {
	if f := r.router.config.Federation; f != nil {
		return f.Datacenters()
	}
	return []string{r.router.config.Datacenter}
}

// travel passes the request to a datacenter or, from a client agent, to a server that can.
func (r *Request) travel(datacenter string, consistency cluster.Consistency) error {
	config := r.router.config
	if r.Query == nil {
		r.Query = url.Values{}
	}
	r.Query.Set("dc", datacenter)
	if config.Server == nil {
		return r.pass(r.homeHop(cluster.Target{Any: true}), consistency)
	}
	link, err := r.linkTo(datacenter)
	if err != nil {
		return err
	}
	call, err := r.outbound(r.Context(), r.Onward(Call{}))
	if err != nil {
		return err
	}
	h := hop{link, cluster.Target{Any: consistency == cluster.Stale || r.route.AnyServer || r.route.Local}, call.Token, call.Slot, datacenter == config.Primary}
	return abroadError(datacenter, r.pass(h, consistency))
}

func (r *Request) linkTo(datacenter string) (*Link, error) {
	if r.router.config.Federation == nil {
		return nil, NoPath(datacenter)
	} else if r.origin != nil && r.origin.crossings >= maxCrossings {
		return nil, Errorf(http.StatusInternalServerError, "The request keeps being passed on: the datacenters disagree on primary_datacenter")
	}
	return r.router.config.Federation.Link(datacenter)
}

// outbound settles c's token for another datacenter. A local one's secret never leaves its own.
func (r *Request) outbound(ctx context.Context, c Call) (Call, error) {
	config := r.router.config
	if c.Token == "" {
		c.Token, c.Slot = config.Link.credentials("")
	}
	if c.Token != "" && config.IsLocal != nil {
		local, err := config.IsLocal(ctx, c.Token)
		if err != nil {
			return Call{}, Errorf(http.StatusInternalServerError, "The token may be local to this datacenter, whose leader did not answer: %v", err)
		}
		if local {
			r.Warn(fmt.Sprintf("the token is local to datacenter %s, so in another one the request runs as the anonymous token", config.Datacenter))
			c.Token, c.Slot = "", ""
		}
	}
	c.Token = cmp.Or(c.Token, AnonymousSecret)
	return c, nil
}

// CallIn is Link.Call in another datacenter, for a handler on a server.
func (r *Request) CallIn(ctx context.Context, datacenter string, c Call, out any) (http.Header, error) {
	link, err := r.linkTo(datacenter)
	if err != nil {
		return nil, err
	}
	if c, err = r.outbound(ctx, c); err != nil {
		return nil, err
	}
	header, err := link.Call(ctx, c, out)
	return header, abroadError(datacenter, err)
}

// abroadError keeps a failure there from passing for one here, after which the sender would try our other servers.
func abroadError(datacenter string, err error) error {
	if _, answered := errors.AsType[*Error](err); err == nil || answered || errors.Is(err, context.Canceled) {
		return err
	}
	return Errorf(http.StatusInternalServerError, "Remote datacenter %q did not answer: %v", datacenter, err)
}

// wroteShared reports whether the replicated data has changed since the request began.
func (r *Request) wroteShared() bool {
	return r.State != nil && r.router.config.Federation.Mark() > r.State.Index
}

// ShareHidden tells the caller that ACLs shortened the reply to a call made with its token, if they did.
func (r *Request) ShareHidden(header http.Header) {
	for _, name := range []string{r.dialect().filtered, MissingHeader, DecisionHeader} {
		if value := header.Get(name); value != "" {
			r.w.Header().Set(name, value)
		}
	}
}

// settle lets a write at the primary show here before the client hears of it.
func (r *Request) settle(h hop, reply *http.Response) {
	mark, _ := strconv.ParseUint(reply.Header.Get(markHeader), 10, 64)
	if reply.Header.Del(markHeader); h.toPrimary && mark != 0 && reply.StatusCode == http.StatusOK {
		r.router.config.Federation.AwaitCopy(r.Context(), mark)
		r.tellRights()
	}
}
