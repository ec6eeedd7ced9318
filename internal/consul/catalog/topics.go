package catalog

import "muster/internal/store"

// ServiceTopic is touched by any change to a service's instances or proxies, their nodes or the checks of either.
func ServiceTopic(name string) store.Topic { return store.Exactly(serviceTopic(name)) }

// NodeTopic is touched by any change to a node, its instances or its checks.
func NodeTopic(name string) store.Topic { return store.Exactly(nodeTopic(name)) }

func serviceTopic(name string) string { return "service/" + fold(name) }
func nodeTopic(name string) string    { return "node/" + fold(name) }

// The lists of all services and all checks can be narrowed by node metadata, so
// they follow nodes too.
const (
	allPrefix   = "all-"
	allServices = allPrefix + "services"
	allChecks   = allPrefix + "checks"
)

func init() {
	Nodes.OnChange("20-topics", func(tx *store.Tx, before, after *Node) {
		for _, node := range present(before, after) {
			touchInstancesOn(tx, node.Node)
			tx.Touch(nodeTopic(node.Node))
			if node.ID != "" { // a node can be asked for by its ID
				tx.Touch(nodeTopic(node.ID))
			}
		}
		if before != nil && after != nil {
			tx.Touch(allServices)
			tx.Touch(allChecks)
		}
	})
	Services.OnChange("10-topics", func(tx *store.Tx, before, after *Service) {
		for _, service := range present(before, after) {
			touchService(tx, service)
			touchNode(tx, service.Node)
		}
		if before != nil && after != nil && before.IsSidecar() != after.IsSidecar() { // other callers now see its checks
			tx.Touch(allChecks)
		}
		tx.Touch(allServices)
	})
	Checks.OnChange("10-topics", func(tx *store.Tx, before, after *Check) {
		for _, check := range present(before, after) {
			if check.ServiceID == "" {
				touchInstancesOn(tx, check.Node)
			} else if owner := GetService(tx.Snapshot, check.Node, check.ServiceID); owner != nil {
				touchService(tx, owner)
			}
			touchNode(tx, check.Node)
		}
		tx.Touch(allChecks)
	})
}

func present[R any](before, after *R) []*R {
	switch {
	case before == nil:
		return []*R{after}
	case after == nil:
		return []*R{before}
	}
	return []*R{before, after}
}

func touchNode(tx *store.Tx, name string) {
	tx.Touch(nodeTopic(name))
	if node := GetNode(tx.Snapshot, name); node != nil && node.ID != "" {
		tx.Touch(nodeTopic(node.ID))
	}
}

func touchInstancesOn(tx *store.Tx, node string) {
	for _, service := range ServicesOn(tx.Snapshot, node) {
		touchService(tx, service)
	}
}

func touchService(tx *store.Tx, service *Service) {
	tx.Touch(serviceTopic(service.Service))
	if service.Kind == ProxyKind {
		tx.Touch(serviceTopic(service.destination()))
	}
}
