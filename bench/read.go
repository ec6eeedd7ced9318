package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"
)

const (
	changeEvery = time.Second / 20
	dnsTimeout  = 2 * time.Second
)

// whileChanging is repeat while random instances change. acknowledged, if not
// nil, is given each service's latest revision once the server has confirmed it.
func (b *bench) whileChanging(ctx context.Context, acknowledged []atomic.Int64, newWorker func(context.Context) func() error) (r result, err error) {
	group, ctx := errgroup.WithContext(ctx)
	done := make(chan struct{})
	var changes tally
	group.Go(func() (err error) {
		defer close(done)
		r, err = b.repeat(ctx, b.workers, newWorker)
		return err
	})
	group.Go(func() error {
		c := b.conn(ctx)
		tick := time.Tick(changeEvery)
		for {
			select {
			case <-done:
				return nil
			case <-tick:
			}
			i := rand.N(b.items())
			revision := b.revision.Add(1)
			err := b.register(c, i, revision)
			if err == nil && acknowledged != nil {
				acknowledged[i/perService].Store(revision)
				continue
			}
			if err = changes.note(0, err); err != nil {
				return err
			}
		}
	})
	err = group.Wait()
	r.Shed += changes.shed
	return r, err
}

func (b *bench) kvRead(ctx context.Context) (result, error) {
	return b.whileChanging(ctx, nil, func(ctx context.Context) func() error {
		c := b.conn(ctx)
		return func() error {
			i := rand.N(b.items())
			_, err := readKey(c, keyPath(i), i)
			return err
		}
	})
}

func (b *bench) discovery(ctx context.Context) (result, error) {
	acknowledged := make([]atomic.Int64, b.services)
	return b.whileChanging(ctx, acknowledged, func(ctx context.Context) func() error {
		c := b.conn(ctx)
		return func() error {
			s := rand.N(b.services)
			want := acknowledged[s].Load()
			got, err := readService(c, servicePath(s), s)
			if err == nil && got < want {
				return c.badReply(servicePath(s), "the reply lacks a change that was acknowledged before the request")
			}
			return err
		}
	})
}

func (b *bench) dns(ctx context.Context) (result, error) {
	return b.whileChanging(ctx, nil, func(ctx context.Context) func() error {
		client := &dns.Client{Timeout: dnsTimeout}
		socket, err := client.DialContext(ctx, b.dnsAddr)
		if err != nil {
			return func() error { return err }
		}
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		query := &dns.Msg{Question: []dns.Question{{Qtype: dns.TypeA, Qclass: dns.ClassINET}}}
		return func() error {
			s := rand.N(b.services)
			query.Id++
			query.Question[0].Name = serviceName(s) + ".service.consul."
			reply, _, err := client.ExchangeWithConn(query, socket)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				return errShed
			}
			if err != nil {
				return err
			}
			return checkAnswer(reply, s)
		}
	})
}

// checkAnswer wants some of the service's addresses, since UDP carries only a few.
func checkAnswer(reply *dns.Msg, s int) error {
	if reply.Rcode != dns.RcodeSuccess || len(reply.Answer) == 0 {
		return fmt.Errorf("%s: %s with %d records; was seed run, and may the agent's DNS token read it?", serviceName(s), dns.RcodeToString[reply.Rcode], len(reply.Answer))
	}
	for _, record := range reply.Answer {
		a, ok := record.(*dns.A)
		if !ok || len(a.A) != 4 || a.A[0] != 10 || (int(a.A[1])<<16|int(a.A[2])<<8|int(a.A[3]))/perService != s {
			return fmt.Errorf("%s: %q is none of its instances", serviceName(s), record)
		}
	}
	return nil
}
