// Package setup brings the Secrets and ACLs of an install to where the chart's values say.
//
// It keeps no record of its progress. Each step looks first, and then makes one write that fails
// if another run got there before it, and any failure starts the steps again. So a run may be
// killed anywhere, repeated, or joined by another.
package setup

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/lib/kubeapi"
	"muster/internal/lib/wait"
)

const (
	firstPause     = 100 * time.Millisecond
	longestPause   = 2 * time.Second
	requestTimeout = 15 * time.Second
)

// Options describe an install. A zero Ref, or no SANs, leaves that part out.
type Options struct {
	Name, Namespace string // Name is the prefix of the chart's objects
	ServerURL       string
	Replicas        int
	Pod             kubeapi.Meta // the pod that runs this, which Events are about

	SANs          []string // names and addresses in the servers' certificate; the first is its subject
	CACert, CAKey Ref      // the operator's CA, if there is one
	GossipKey     Ref

	BootstrapToken Ref
	Mesh           bool     // service accounts may log in as services
	Selector       string   // which of them
	DNS            bool     // the servers need a token for DNS
	Gateways       []string // the names of the ingress gateways
}

// A Reporter prints each change once it is made, and what a run is waiting for.
type Reporter interface {
	Printf(format string, args ...any)
	Warnf(format string, args ...any)
}

// A permanentError is an error that retrying cannot mend. Its reason goes into an Event, and its advice tells the operator what to
// do.
type permanentError struct{ reason, advice string }

func (e *permanentError) Error() string { return e.advice }

func permanent(reason, format string, args ...any) error {
	return &permanentError{reason, fmt.Sprintf(format, args...)}
}

// A pass is one attempt at all the steps.
type pass struct {
	Options
	kube   *kubeapi.Client
	report Reporter

	caPEM        []byte
	dnsToken     string
	initialToken string // what new servers are given for their management token
	servers      *api.Client
	leader       string // its address
	token        string // the management token, once the servers have accepted it
}

// Run repeats the steps until all have passed, one needs a person, or ctx ends. A failure also becomes an Event.
func Run(ctx context.Context, kube *kubeapi.Client, o Options, report Reporter) error {
	var waitingFor string
	retry := wait.NewBackoff(firstPause, longestPause)
	for {
		p := &pass{Options: o, kube: kube, report: report}
		err := p.run(ctx)
		if err == nil {
			return nil
		}
		if problem, ok := errors.AsType[*permanentError](err); ok {
			p.event(ctx, problem.reason, problem.advice)
			return err
		}
		if err.Error() != waitingFor && (ctx.Err() == nil || waitingFor == "") {
			waitingFor = err.Error()
			report.Warnf("Waiting: %s", waitingFor)
		}
		if !retry.Sleep(ctx) {
			err := fmt.Errorf("gave up waiting: %s\nIf the servers are not running, this says why:\n"+
				"  kubectl -n %s describe statefulset,pod -l app.kubernetes.io/name=muster", waitingFor, o.Namespace)
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				p.event(ctx, "InitTimedOut", err.Error())
			}
			return err
		}
	}
}

func (p *pass) run(ctx context.Context) error {
	tls := len(p.SANs) > 0
	gossip := p.GossipKey != Ref{}
	acls := p.BootstrapToken != Ref{}
	for _, step := range []struct {
		wanted bool
		run    func(context.Context) error
	}{
		{tls, p.certificates},
		{gossip, p.makeGossipKey},
		{acls && p.DNS, p.chooseDNSToken},
		{acls, p.chooseInitialToken},
		// The servers' pods can start from here on.
		{acls || gossip, p.connect},
		{acls, p.bootstrap},
		{gossip, p.followKeyring},
		{acls && p.DNS, p.createDNSToken},
		{acls, p.logins},
	} {
		if !step.wanted {
			continue
		}
		if err := step.run(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) connect(ctx context.Context) error {
	config := api.DefaultNonPooledConfig()
	config.Address = p.ServerURL
	config.TLSConfig.CAPem = p.caPEM
	web, err := api.NewHttpClient(config.Transport, config.TLSConfig)
	if err != nil {
		return err
	}
	config.HttpClient = web
	web.Timeout = requestTimeout
	if p.servers, err = api.NewClient(config); err != nil {
		return err
	}
	if p.leader, err = p.servers.Status().LeaderWithQueryOptions(p.read(ctx)); err != nil {
		return fmt.Errorf("reach the servers: %w", err)
	}
	if p.leader == "" {
		return errors.New("the servers have no leader")
	}
	return nil
}

func (p *pass) read(ctx context.Context) *api.QueryOptions {
	return (&api.QueryOptions{Token: p.token, RequireConsistent: true}).WithContext(ctx)
}

func (p *pass) write(ctx context.Context) *api.WriteOptions {
	return (&api.WriteOptions{Token: p.token}).WithContext(ctx)
}
