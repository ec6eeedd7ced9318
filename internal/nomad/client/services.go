package client

import (
	"cmp"
	"fmt"
	"reflect"
	"strconv"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/taskenv"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// advertise brings the allocation's services and checks into line with its state. It needs a.mu.
// The group's are there from before its tasks start, and a task's while it runs.
func (a *allocRunner) advertise() {
	var instances []nodeapi.ServiceInstance
	var registrations []*consul.AgentServiceRegistration
	var checks []checkSpec
	add := func(s *api.Service, owner *taskRunner, scope string) {
		env := a.serviceEnv(owner)
		instance, own, err := a.resolveService(s, env, scope)
		if err == nil && s.Provider != api.ServiceProviderConsul {
			instances = append(instances, instance)
			checks = append(checks, own...)
			return
		}
		var registration *consul.AgentServiceRegistration
		if err == nil {
			registration, own, err = a.registration(s, instance, own, env)
		}
		if err == nil {
			registrations = append(registrations, registration)
			checks = append(checks, own...)
			return
		}
		for _, t := range a.tasks {
			if t == owner || owner == nil && t.lifecycle == "" {
				t.fail(setupFailure(fmt.Errorf("service %q: %w", s.Name, err)))
			}
		}
	}
	if a.Admitted && !a.leaving() {
		for _, s := range a.group().Services {
			add(s, a.task(s.TaskName), jobspec.GroupScope(a.assignment.TaskGroup))
		}
	}
	for _, t := range a.tasks {
		for _, s := range t.spec().Services {
			if t.serving() && !t.mustStop() {
				add(s, t, t.name)
			}
		}
	}
	if !reflect.DeepEqual(instances, a.instances) {
		a.instances = instances
		a.servicesSent = false
		a.Advertised = true
	}
	a.syncChecks(checks)
	a.list(registrations)
}

// serviceEnv returns what a service sees. Its owner is nil if it has no task.
func (a *allocRunner) serviceEnv(owner *taskRunner) taskenv.Env {
	if owner == nil {
		return a.env(nil, nil, nil)
	}
	return a.env(owner.spec(), nil, owner.rendered)
}

func (a *allocRunner) canary() bool {
	return a.assignment.DeploymentStatus != nil && a.assignment.DeploymentStatus.Canary
}

func (a *allocRunner) resolveService(s *api.Service, env taskenv.Env, scope string) (instance nodeapi.ServiceInstance, checks []checkSpec, err error) {
	name := env.Expand(s.Name)
	label := env.Expand(s.PortLabel)
	tags := s.Tags
	if a.canary() && len(s.CanaryTags) > 0 {
		tags = s.CanaryTags
	}
	instance = nodeapi.ServiceInstance{ID: jobspec.ServiceID(a.id, scope, name, label), Name: name, Tags: env.ExpandAll(tags)}
	address := env.Expand(s.Address)
	if instance.Address, instance.Port, err = a.endpoint(address, label); err != nil {
		return instance, nil, err
	}
	for _, c := range s.Checks {
		// As in Nomad, a check goes to the host's port, whatever address the service advertises.
		host, port, err := a.endpoint("", cmp.Or(env.Expand(c.PortLabel), label))
		if _, numeric := strconv.Atoi(cmp.Or(c.PortLabel, label)); numeric == nil && c.AddressMode != "host" {
			host = cmp.Or(address, host)
		}
		if err != nil {
			return instance, nil, err
		}
		spec := newCheckSpec(instance, cmp.Or(c.TaskName, s.TaskName), c, env, host, port)
		if s.Provider == api.ServiceProviderConsul {
			spec.inConsul(c, env)
		}
		checks = append(checks, spec)
	}
	return instance, checks, nodeapi.CheckServiceName(name)
}

// endpoint finds a port by its label or number. The address is the port's own, unless one is given.
func (a *allocRunner) endpoint(address, label string) (string, int, error) {
	for _, port := range a.assignment.AllocatedResources.Shared.Ports {
		if port.Label == label {
			return cmp.Or(address, port.HostIP), port.Value, nil
		}
	}
	number, err := strconv.ParseUint(cmp.Or(label, "0"), 10, 16)
	if err != nil {
		return "", 0, fmt.Errorf("%q is not a port of the group's network block", label)
	}
	return cmp.Or(address, nodeapi.Address(a.client.node.current.Load(), nodeapi.DefaultNetwork)), int(number), nil
}
