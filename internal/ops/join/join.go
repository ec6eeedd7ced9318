// Package join turns the entries of retry_join into addresses: host names
// through DNS, "exec=" through a program and "provider=aws" through EC2's API.
package join

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"muster/internal/acl"
)

const (
	// MaxAddresses is the most addresses that one entry may yield.
	MaxAddresses = 10_000
	// timeout bounds one round of look-ups.
	timeout = 30 * time.Second
)

// A source yields hosts, with or without ports. Its errors hold no credentials.
type source interface {
	hosts(context.Context) ([]string, error)
}

type host string

func (h host) hosts(context.Context) ([]string, error) { return []string{string(h)}, nil }

// A Finder holds parsed entries. It is for one goroutine at a time.
type Finder struct {
	// Resolver looks up host names; nil is the system's.
	Resolver *net.Resolver
	sources  []source
}

// New parses the look-ups, and contacts nothing.
func New(hosts []string, lookups []acl.Secret) (*Finder, error) {
	f := new(Finder)
	for _, name := range hosts {
		f.sources = append(f.sources, host(name))
	}
	for _, entry := range lookups {
		s, err := parse(entry.Reveal())
		if err != nil {
			return nil, fmt.Errorf("retry_join: %w", err)
		}
		f.sources = append(f.sources, s)
	}
	return f, nil
}

// Find returns every address that the entries yield, as "ip:port"; port is for
// those that name none. An entry that fails adds to the error and hides no other.
func (f *Finder) Find(ctx context.Context, port uint16) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found := make([][]string, len(f.sources))
	failures := make([]error, len(f.sources))
	var group sync.WaitGroup
	for i, s := range f.sources {
		group.Go(func() {
			var hosts []string
			hosts, failures[i] = s.hosts(ctx)
			for _, name := range hosts {
				addresses, err := f.resolve(ctx, name, port)
				found[i] = append(found[i], addresses...)
				failures[i] = errors.Join(failures[i], err)
			}
		})
	}
	group.Wait()
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(found...)))), errors.Join(failures...)
}

func (f *Finder) resolve(ctx context.Context, name string, port uint16) (addresses []string, err error) {
	if bare, given, err := net.SplitHostPort(name); err == nil {
		n, err := strconv.ParseUint(given, 10, 16)
		if err != nil {
			return nil, fmt.Errorf("%.100q is not a host and a port", name)
		}
		name = bare
		port = uint16(n)
	}
	ips, err := f.Resolver.LookupNetIP(ctx, "ip", strings.Trim(name, "[]"))
	for _, ip := range ips {
		addresses = append(addresses, netip.AddrPortFrom(ip.Unmap(), port).String())
	}
	return addresses, err
}
