package jobspec

import (
	"cmp"
	"iter"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/net/http/httpguts"

	"muster/internal/lib/pattern"
)

var (
	dnsLabel      = pattern.New(`^[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?$`)
	interpolation = regexp.MustCompile(`\$\{[^}]+\}`)
)

// Services yields the services of a group and of its tasks.
func Services(group *api.TaskGroup) iter.Seq[*api.Service] {
	all := slices.Clip(group.Services)
	for _, task := range group.Tasks {
		all = append(all, task.Services...)
	}
	return slices.Values(all)
}

// MayExpandTo reports whether some values for the ${...} in written would give name.
func MayExpandTo(written, name string) bool {
	parts := interpolation.Split(written, -1)
	for i, part := range parts {
		parts[i] = regexp.QuoteMeta(part)
	}
	matches, _ := regexp.MatchString("^"+strings.Join(parts, ".*")+"$", name)
	return matches
}

// The modes that choose the address of a service or a check.
const (
	AddressAuto      = "auto" // for a service only
	AddressHost      = "host"
	AddressAlloc     = "alloc"
	AddressAllocIPv6 = "alloc_ipv6"
	AddressDriver    = "driver"
)

// addressMode checks an address_mode that is set. task is the one that the service or check belongs to, if any.
func (p checker) addressMode(group *api.TaskGroup, mode, task string) {
	p.oneOf("address_mode", mode, AddressHost, AddressAlloc, AddressAllocIPv6, AddressDriver)
	switch own := HasOwnNetwork(group); mode {
	case AddressDriver:
		p.need(task != "" || own, "address_mode", `"driver" is for the services of a task`)
	case AddressAlloc, AddressAllocIPv6:
		p.need(Network(group).Mode != NoneMode, "address_mode", `%q does not go with the network mode "none"`, mode)
		if !own {
			p.in("address_mode").warn("address_mode %q gives the node's address, since the group has no network of its own", mode)
		}
	}
}

func (p checker) services(group *api.TaskGroup, services []*api.Service, ports nameSet) {
	seen := nameSet{}
	for i, service := range services {
		at := p.nth("service", i)
		at.need(dnsLabel.MatchString(interpolation.ReplaceAllString(service.Name, "x")), "name",
			"%q must be 1 to 63 letters, digits and dashes, with no dash at either end", service.Name)
		identity := service.Name + "\x00" + service.PortLabel + "\x00" + service.TaskName
		at.need(!seen[identity], "name", "%q is given twice with the same port", service.Name)
		seen[identity] = true
		at.oneOf("on_update", service.OnUpdate, api.OnUpdateRequireHealthy, api.OnUpdateIgnoreWarn, api.OnUpdateIgnore)
		at.need(service.Address == "" || service.AddressMode == AddressAuto, "address", `needs address_mode "auto"`)
		if service.AddressMode != AddressAuto {
			at.addressMode(group, service.AddressMode, service.TaskName)
		}
		at.taskOf(group, service.TaskName)
		at.port(service.PortLabel, ports)
		at.provider(service)
		for j, check := range service.Checks {
			at := at.nth("check", j)
			at.need(CheckPort(service, j) != "" || service.PortLabel != "" || check.Type == "script", "port", "is missing, both here and in the service")
			at.port(check.PortLabel, ports)
			at.taskOf(group, check.TaskName)
			if check.AddressMode != "" {
				at.addressMode(group, check.AddressMode, cmp.Or(check.TaskName, service.TaskName))
			}
			if check.Expose {
				at.exposedCheck(service, check)
			}
			at.check(check)
			at.checkForProvider(service, check)
		}
	}
}

func (p checker) taskOf(group *api.TaskGroup, name string) {
	found := name == "" || slices.ContainsFunc(group.Tasks, func(t *api.Task) bool { return t.Name == name })
	p.need(found, "task", "%q is not in the group", name)
}

// port checks a reference to a port: a label or a number.
func (p checker) port(label string, ports nameSet) {
	_, err := strconv.ParseUint(label, 10, 16)
	known := label == "" || ports[label] || err == nil || interpolation.MatchString(label)
	p.need(known, "port", "%q is not a port of the group's network block", label)
}

func (p checker) check(c api.ServiceCheck) {
	atLeast(p, "interval", c.Interval, time.Second)
	atLeast(p, "timeout", c.Timeout, time.Second)
	if r := c.CheckRestart; r != nil {
		atLeast(p.in("check_restart"), "limit", r.Limit, 0)
		atLeast(p.in("check_restart"), "grace", *r.Grace, 0)
		p.need(r.Limit == 0 || c.OnUpdate != api.OnUpdateIgnore, "on_update", `"ignore" does not go with check_restart`)
	}
	if c.Type != "http" {
		if c.Path != "" || c.Method != "" || c.Body != "" || c.Header != nil {
			p.warn("path, method, header and body are ignored: they are for http checks")
		}
		if (c.TLSSkipVerify || c.TLSServerName != "") && !c.GRPCUseTLS {
			p.warn("tls_skip_verify and tls_server_name are ignored: the check does not use TLS")
		}
		return
	}
	target, err := url.Parse(interpolation.ReplaceAllString(c.Path, "x"))
	p.need(c.Path != "" && err == nil && !target.IsAbs() && target.Host == "", "path", `must be a path such as "/health", not %q`, c.Path)
	if c.Protocol != "" {
		p.oneOf("protocol", c.Protocol, "http", "https")
	}
	if c.Method != "" && !interpolation.MatchString(c.Method) {
		p.oneOf("method", strings.ToUpper(c.Method), "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Header)) {
		p.need(httpguts.ValidHeaderFieldName(name) && httpguts.ValidHeaderFieldValue(strings.Join(c.Header[name], "")), "header", "%q is not valid in HTTP", name)
	}
}
