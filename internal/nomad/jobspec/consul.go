package jobspec

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/pattern"
)

// This file checks what differs between the two providers of services.

// ConsulAttribute is set on the nodes that have a Consul agent.
const ConsulAttribute = "consul.version"

// requireConsul constrains a group with services in Consul to the nodes that can register them.
func requireConsul(group *api.TaskGroup) {
	needed := &api.Constraint{LTarget: "${attr." + ConsulAttribute + "}", Operand: api.ConstraintAttributeIsSet}
	for s := range Services(group) {
		if s.Provider == api.ServiceProviderConsul && !slices.ContainsFunc(group.Constraints, func(c *api.Constraint) bool { return *c == *needed }) {
			group.Constraints = append(group.Constraints, needed)
		}
	}
}

var metaKey = pattern.New(`^[\w-]{1,128}$`)

func (p checker) provider(s *api.Service) {
	p.oneOf("provider", s.Provider, api.ServiceProviderConsul, "nomad")
	if s.Provider != api.ServiceProviderConsul {
		p.need(s.Connect == nil, "connect", `needs provider "consul"`)
		p.need(s.Identity == nil, "identity", `needs provider "consul"`)
		p.onlyForConsul(false, map[string]bool{
			"enable_tag_override": s.EnableTagOverride, "meta": s.Meta != nil, "canary_meta": s.CanaryMeta != nil,
			"tagged_addresses": s.TaggedAddresses != nil, "weights": s.Weights != nil,
		})
		return
	}
	p.consulMeta("meta", s.Meta)
	p.consulMeta("canary_meta", s.CanaryMeta)
	if w := s.Weights; w != nil {
		within(p.in("weights"), "passing", w.Passing, 1, 65535, "")
		within(p.in("weights"), "warning", w.Warning, 0, 65535, "")
	}
	if id := s.Identity; id != nil {
		at := p.in("identity", "")
		at.need(len(id.Audience) > 0 && !slices.Contains(id.Audience, ""), "aud", "must name the auth method's audience")
		atLeast(at, "ttl", id.TTL, 0)
		if id.Env || id.File || id.ChangeMode != "" && id.ChangeMode != "noop" {
			at.warn("env, file and change_mode are ignored: only the client sees a service's identity")
		}
	}
}

func (p checker) consulMeta(setting string, meta map[string]string) {
	p.need(len(meta) < 64, setting, "may have at most 63 keys")
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		fits := metaKey.MatchString(interpolation.ReplaceAllString(key, "x")) && !strings.HasPrefix(key, "consul-") && len(meta[key]) <= 512
		p.need(fits, setting, `%q needs up to 128 letters, digits, dashes and underscores, no "consul-" in front, and a value of up to 512 bytes`, key)
	}
}

// onlyForConsul refuses, or warns of, the settings that are given.
func (p checker) onlyForConsul(refuse bool, given map[string]bool) {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if given[name] && refuse {
			p.need(false, name, `needs provider "consul"`)
		} else if given[name] {
			p.in(name).warn(`%s is ignored: it applies only to provider "consul"`, name)
		}
	}
}

// checkForProvider checks a health check against what its service's provider supports.
func (p checker) checkForProvider(s *api.Service, c api.ServiceCheck) {
	p.need(c.Type == "script" || c.Command == "" && c.Args == nil, "command", `and args need type "script"`)
	p.need(c.Type == "grpc" || c.GRPCService == "" && !c.GRPCUseTLS, "grpc_service", `and grpc_use_tls need type "grpc"`)
	if s.Provider != api.ServiceProviderConsul {
		p.need(c.Type == "http" || c.Type == "tcp", "type", `must be http or tcp, not %q: script and grpc need provider "consul"`, c.Type)
		p.oneOf("on_update", c.OnUpdate, api.OnUpdateRequireHealthy, api.OnUpdateIgnore)
		p.onlyForConsul(true, map[string]bool{
			"tls_server_name": c.TLSServerName != "", "success_before_passing": c.SuccessBeforePassing != 0, "failures_before_warning": c.FailuresBeforeWarning != 0,
			"failures_before_critical": c.FailuresBeforeCritical != 0, "ignore_warnings": value(c.CheckRestart).IgnoreWarnings,
		})
		p.onlyForConsul(false, map[string]bool{"initial_status": c.InitialStatus != "", "notes": c.Notes != ""})
		return
	}
	p.oneOf("type", c.Type, "http", "tcp", "grpc", "script")
	p.oneOf("on_update", c.OnUpdate, api.OnUpdateRequireHealthy, api.OnUpdateIgnoreWarn, api.OnUpdateIgnore)
	if c.InitialStatus != "" {
		p.oneOf("initial_status", c.InitialStatus, "passing", "warning", "critical")
	}
	p.need(c.FailuresBeforeWarning <= c.FailuresBeforeCritical, "failures_before_warning", "cannot be above failures_before_critical")
	if c.Type == "script" {
		p.need(c.Command != "", "command", "is missing")
		p.need(c.TaskName != "" || s.TaskName != "", "task", "is missing: a script runs in a task")
		p.need(c.SuccessBeforePassing+c.FailuresBeforeCritical == 0, "type", `"script" does not go with success_before_passing or failures_before_critical`)
	}
}
