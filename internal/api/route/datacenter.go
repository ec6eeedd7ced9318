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
	"muster/internal/api/guard"
	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/cluster"
)

// maxWANHops allows for one to the datacenter that was asked for, and one from there to the primary.
const maxWANHops = 2

// A Federation is a server's way to other datacenters.
type Federation interface {
	// Datacenters returns this one and then the others, nearest first.
	Datacenters() []string
	// Link returns the way to another datacenter's servers, or a *wire.Error that says why there is none.
	Link(datacenter string) (*link.Link, error)
	// Verify reports whether secret is that of the server with that name in WAN gossip.
	Verify(name string, secret acl.Secret) bool
	// ReplicatedIndex returns the primary's index of the last change to the replicated data that is here.
	ReplicatedIndex() uint64
	// AwaitReplication gives the local copy a moment to reach such an index.
	AwaitReplication(ctx context.Context, index uint64)
}

// An otherDatacenter is the error of a request that has had no effect, and belongs in that datacenter.
type otherDatacenter string

func (e otherDatacenter) Error() string {
	return fmt.Sprintf("the request belongs in datacenter %q", string(e))
}

// checkPlace applies ?dc or ?region, and the route's Placement.
func checkPlace(r *Request) error {
	runs := r.route.Runs
	switch {
	case runs == OnAgent, runs.isLocal() && !r.router.dialect.Federates:
		return nil
	case !r.router.dialect.Federates:
		return r.CheckRegion(r.Query.Get("region"))
	}
	if err := r.CheckDatacenter(r.Query.Get("dc")); err != nil {
		return err
	}
	if runs == InPrimary && r.router.config.Server != nil && !r.hasCAS() {
		return r.CheckPrimary()
	}
	return nil
}

// CheckRegion refuses a Nomad region, named in a parameter or body, that this agent cannot reach.
func (r *Request) CheckRegion(name string) error {
	if name != "" && !strings.EqualFold(name, r.router.config.Datacenter) {
		return wire.BadRequest("No path to region %.64q", name)
	}
	return nil
}

// CheckDatacenter returns nil for this datacenter's name, or none. For any other, the handler
// returns its error before it has done anything, and the request goes there if its route can.
func (r *Request) CheckDatacenter(name string) error {
	switch {
	case name == "" || strings.EqualFold(name, r.router.config.Datacenter):
		return nil
	case r.route.Runs == OnAgent || !r.router.dialect.Federates:
		return wire.BadRequest("No path to datacenter %.64q: this agent answers that request itself", name)
	}
	return otherDatacenter(strings.ToLower(name))
}

// CheckPrimary is CheckDatacenter for the primary, where a write to replicated data belongs.
func (r *Request) CheckPrimary() error { return r.CheckDatacenter(r.router.config.Primary) }

// FromOtherDC reports whether the request came from another datacenter.
func (r *Request) FromOtherDC() bool { return r.sender != nil && r.sender.WANHops > 0 }

// Datacenters returns the known ones, this one first and then the nearest.
func (r *Request) Datacenters() []string {
	if f := r.router.config.Federation; f != nil {
		return f.Datacenters()
	}
	return []string{r.router.config.Datacenter}
}

// forwardToDatacenter passes the request to a datacenter or, from a client agent, to a server that can.
func forwardToDatacenter(r *Request, datacenter string, consistency cluster.Consistency) error {
	config := r.router.config
	if r.Query == nil {
		r.Query = url.Values{}
	}
	r.Query.Set("dc", datacenter)
	if config.Server == nil {
		return forwarder{Request: r, servers: config.Link, target: cluster.Target{Any: true}}.forward(consistency)
	}
	servers, err := linkTo(r, datacenter)
	if err != nil {
		return err
	}
	call, err := withGlobalToken(r.Context(), r, r.WithToken(link.Call{}))
	if err != nil {
		return err
	}
	f := forwarder{
		Request: r, servers: servers, token: call.Token, slot: call.Slot, toPrimary: datacenter == config.Primary,
		target: cluster.Target{Any: consistency == cluster.Stale || !r.route.Runs.needsState()},
	}
	return remoteError(datacenter, f.forward(consistency))
}

func linkTo(r *Request, datacenter string) (*link.Link, error) {
	if r.router.config.Federation == nil {
		return nil, wire.NoPath(datacenter)
	}
	if r.sender != nil && r.sender.WANHops >= maxWANHops {
		return nil, wire.Errorf(http.StatusInternalServerError, "The request keeps being passed on: the datacenters disagree on primary_datacenter")
	}
	return r.router.config.Federation.Link(datacenter)
}

// withGlobalToken returns c with a token that may go to another datacenter. A local token's secret never leaves its own.
func withGlobalToken(ctx context.Context, r *Request, c link.Call) (link.Call, error) {
	config := r.router.config
	if c.Token == "" {
		c.Token, c.Slot = config.Link.TokenFor("")
	}
	if c.Token != "" && config.IsLocal != nil {
		local, err := config.IsLocal(ctx, c.Token)
		if err != nil {
			return link.Call{}, wire.Errorf(http.StatusInternalServerError, "The token may be local to this datacenter, whose leader did not answer: %v", err)
		}
		if local {
			r.Warn(fmt.Sprintf("the token is local to datacenter %s, so in another one the request runs as the anonymous token", config.Datacenter))
			c.Token, c.Slot = "", ""
		}
	}
	c.Token = cmp.Or(c.Token, guard.AnonymousSecret)
	return c, nil
}

// CallIn is link.Link.Call in another datacenter, for a handler on a server.
func (r *Request) CallIn(ctx context.Context, datacenter string, c link.Call, out any) (http.Header, error) {
	servers, err := linkTo(r, datacenter)
	if err != nil {
		return nil, err
	}
	if c, err = withGlobalToken(ctx, r, c); err != nil {
		return nil, err
	}
	header, err := servers.Call(ctx, c, out)
	return header, remoteError(datacenter, err)
}

// remoteError keeps a failure there from passing for one here, after which the sender would try our other servers.
func remoteError(datacenter string, err error) error {
	if err == nil || wire.StatusOf(err) != 0 || errors.Is(err, context.Canceled) {
		return err
	}
	return wire.Errorf(http.StatusInternalServerError, "Remote datacenter %q did not answer: %v", datacenter, err)
}

// CopyFilteredHeaders tells the caller that ACLs shortened the reply to a call made with its token, if they did.
func (r *Request) CopyFilteredHeaders(header http.Header) {
	for _, name := range []string{r.router.dialect.FilteredHeader, wire.MissingHeader, wire.DecisionHeader} {
		if value := header.Get(name); value != "" {
			r.w.Header().Set(name, value)
		}
	}
}

// awaitReplication lets a write at the primary show here before the client hears of it.
func (f forwarder) awaitReplication(reply *http.Response) {
	index, _ := strconv.ParseUint(reply.Header.Get(link.ReplicatedIndexHeader), 10, 64)
	reply.Header.Del(link.ReplicatedIndexHeader)
	if f.toPrimary && index != 0 && reply.StatusCode == http.StatusOK {
		f.router.config.Federation.AwaitReplication(f.Context(), index)
		responder{f.Request}.setRightsIndex()
	}
}
