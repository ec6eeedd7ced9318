package catalog

import "muster/internal/store"

// An Instance is a service entry with its node and the checks of both.
type Instance struct {
	Node    *Node
	Service *Service
	Checks  []*Check

	linked string // the service for which a gateway was found
}

// Instances returns the instances of a service, named in any letter case, in node order.
func Instances(s *store.Snapshot, service string) []Instance {
	return findInstances(s, servicesByName, service)
}

func findInstances(s *store.Snapshot, index *store.Index[Service], service string) []Instance {
	var instances []Instance
	for entry := range index.Find(s, fold(service)) {
		checks := append([]*Check{}, checksOf(s, entry.Node, "")...)
		checks = append(checks, checksOf(s, entry.Node, entry.ID)...)
		instances = append(instances, Instance{Node: GetNode(s, entry.Node), Service: entry, Checks: checks})
	}
	return instances
}

// Status returns the worst status among the instance's checks.
func (i Instance) Status() Status {
	status := Passing
	for _, check := range i.Checks {
		status = status.Worse(check.Status)
	}
	return status
}

// NodeName returns the name of the instance's node.
func (i Instance) NodeName() string { return i.Node.Node }
