package inject

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"muster/internal/lib/pattern"
)

const (
	maxUpstreams = 1024 // as for any proxy
	queryMark    = "prepared_query"
)

// An Upstream is a service or a prepared query that a pod reaches at a port on its loopback address.
type Upstream struct {
	Name       string
	IsQuery    bool
	Port       int
	Datacenter string
}

// meshName leaves out "$", which the kubelet would expand in the sidecar's arguments.
var meshName = pattern.New(`^[A-Za-z0-9][A-Za-z0-9._-]{0,255}$`)

func checkName(name string) error {
	if !meshName.MatchString(name) {
		return fmt.Errorf("%.64q is not a name: use up to 256 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	return nil
}

// ParseUpstreams reads a list of NAME:PORT[:DATACENTER] and prepared_query:NAME:PORT, with commas between.
func ParseUpstreams(text string) ([]Upstream, error) {
	var upstreams []Upstream
	taken := map[int]bool{}
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		u, err := parseUpstream(item)
		switch {
		case err != nil:
			return nil, fmt.Errorf("upstream %.100q: %w", item, err)
		case taken[u.Port]:
			return nil, fmt.Errorf("two upstreams have the port %d", u.Port)
		case len(upstreams) == maxUpstreams:
			return nil, fmt.Errorf("more than %d upstreams", maxUpstreams)
		}
		upstreams = append(upstreams, u)
		taken[u.Port] = true
	}
	return upstreams, nil
}

// labelled matches Consul's NAME.svc[.NAMESPACE.ns][.PEER.peer] form, which would pass for a plain name with dots.
var labelled = regexp.MustCompile(`\.svc(\.|$)`)

func parseUpstream(item string) (u Upstream, err error) {
	parts := strings.Split(item, ":")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	switch {
	case len(parts) == 3 && parts[0] == queryMark:
		u.IsQuery, parts = true, parts[1:]
	case len(parts) == 3:
		u.Datacenter = parts[2]
		if err := checkName(u.Datacenter); err != nil {
			return u, err
		}
	case len(parts) != 2 || parts[0] == queryMark:
		return u, errors.New("want NAME:PORT, NAME:PORT:DATACENTER or prepared_query:NAME:PORT")
	}
	u.Name = parts[0]
	if labelled.MatchString(u.Name) {
		return u, errors.New("the form NAME.svc is not supported, since Muster has no namespaces, partitions or peers: write NAME:PORT[:DATACENTER]")
	}
	if err := checkName(u.Name); err != nil {
		return u, err
	}
	u.Port, err = ParsePort(parts[1])
	return u, err
}

// String gives the form that ParseUpstreams reads.
func (u Upstream) String() string {
	text := u.Name + ":" + strconv.Itoa(u.Port)
	if u.IsQuery {
		return queryMark + ":" + text
	}
	if u.Datacenter != "" {
		return text + ":" + u.Datacenter
	}
	return text
}

// Type returns the upstream's DestinationType in the HTTP API.
func (u Upstream) Type() string {
	if u.IsQuery {
		return queryMark
	}
	return "service"
}
