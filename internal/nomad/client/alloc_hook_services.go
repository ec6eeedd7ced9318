package client

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	consulapi "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// A servicesHook works out which services and checks the allocation has, after each change. The group's
// services exist from before its tasks start, and a task's while it runs. Client.report sends those
// of the nomad provider to the servers, and the consulHook registers the others.
type servicesHook struct {
	noopHook
	alloc *allocRunner
}

// A serviceSet is an allocation's services and checks, with nothing left to interpolate.
type serviceSet struct {
	instances     []nodeapi.ServiceInstance
	registrations []*consulapi.AgentServiceRegistration
	checks        []checkSpec
}

func (h *servicesHook) update() {
	a := h.alloc
	var set serviceSet
	if a.SetUp && a.hasNetwork() && !a.leaving() {
		for _, s := range a.group().Services {
			if err := h.add(&set, s, a.task(s.TaskName), jobspec.GroupScope(a.assignment.TaskGroup)); err != nil {
				h.failOwner(s, a.task(s.TaskName), err)
			}
		}
	}
	for _, t := range a.tasks {
		for _, s := range t.spec().Services {
			if !t.serving() || t.mustStop() {
				break
			}
			if err := h.add(&set, s, t, t.name); err != nil {
				h.failOwner(s, t, err)
			}
		}
	}
	if !reflect.DeepEqual(set.instances, a.instances) {
		a.instances = set.instances
		a.servicesSent = false
		a.Advertised = true
	}
	if !reflect.DeepEqual(set.registrations, a.consul.wanted) {
		a.consul.wanted = set.registrations
		a.consul.version++
		a.Advertised = true
	}
	a.syncChecks(set.checks)
}

// add adds a service to the set. owner is nil if the service names no task.
func (h *servicesHook) add(set *serviceSet, s *api.Service, owner *taskRunner, scope string) error {
	a := h.alloc
	env := a.serviceEnv(owner)
	instance, checks, err := a.resolveService(s, owner, env, scope)
	if errors.Is(err, errNoAddressYet) {
		return nil
	} else if err != nil {
		return err
	}
	if s.Provider != api.ServiceProviderConsul {
		set.instances = append(set.instances, instance)
		set.checks = append(set.checks, checks...)
		return nil
	}
	registration, checks, err := a.registration(s, instance, checks, env)
	if err != nil {
		return err
	}
	set.registrations = append(set.registrations, registration)
	set.checks = append(set.checks, checks...)
	return nil
}

// failOwner fails the task of a service that is not valid or, if the service names no task, the main tasks.
func (h *servicesHook) failOwner(s *api.Service, owner *taskRunner, err error) {
	for _, t := range h.alloc.tasks {
		if t == owner || owner == nil && t.isMain() {
			t.fail(setupFailure(fmt.Errorf("service %q: %w", s.Name, err)))
		}
	}
}

// serviceEnv returns the environment of a service. owner is nil if the service names no task. It needs a.mu.
func (a *allocRunner) serviceEnv(owner *taskRunner) taskenv.Env {
	if owner == nil {
		return a.env(nil, nil, nil)
	}
	return a.env(withoutSecrets(owner.spec()), nil, owner.rendered)
}

// resolveService interpolates a service and its checks. It needs a.mu.
func (a *allocRunner) resolveService(s *api.Service, owner *taskRunner, env taskenv.Env, scope string) (instance nodeapi.ServiceInstance, checks []checkSpec, err error) {
	name := env.Expand(s.Name)
	label := env.Expand(s.PortLabel)
	tags := s.Tags
	if a.canary() && len(s.CanaryTags) > 0 {
		tags = s.CanaryTags
	}
	instance = nodeapi.ServiceInstance{ID: jobspec.ServiceID(a.id, scope, name, label), Name: name, Tags: env.ExpandAll(tags)}
	mode := a.serviceMode(s, owner, owner != nil && scope == owner.name, label)
	at, err := a.endpoint(mode, owner, label)
	if err != nil {
		return instance, nil, err
	}
	address := env.Expand(s.Address)
	instance.Address = cmp.Or(address, at.address)
	instance.Port = at.port
	for i, c := range s.Checks {
		task := cmp.Or(c.TaskName, s.TaskName)
		checkLabel := cmp.Or(env.Expand(jobspec.CheckPort(s, i)), label)
		at, err := a.endpoint(cmp.Or(c.AddressMode, a.checkMode(mode, checkLabel)), a.task(task), checkLabel)
		if err != nil {
			return instance, nil, err
		}
		// As in Nomad, a labelled port is checked on the host, whatever address the service advertises.
		if jobspec.PortNumber(checkLabel) != 0 && c.AddressMode == "" {
			at.address = cmp.Or(address, at.address)
		}
		spec := newCheckSpec(instance, task, c, env, at.address, at.port)
		if s.Provider == api.ServiceProviderConsul {
			spec.inConsul(c, env)
		}
		checks = append(checks, spec)
	}
	return instance, checks, nodeapi.CheckServiceName(name)
}
