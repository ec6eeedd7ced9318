package dryrun

import (
	"muster/internal/consul/catalog"
	"muster/internal/mesh/ca"
	"muster/internal/nomad/server/keys"
	"muster/internal/ops/snapshot"
	"muster/internal/store"
)

// An originCheck finds out whether a snapshot is of this cluster. A cluster has no ID
// of its own, so this goes by what it makes at its start: the mesh's trust domain, and the scheduler's root keys.
type originCheck struct {
	current *store.Snapshot

	ownDomain, otherDomain string
	sharesKey              bool
	// The datacenters are those of the catalog's agents. Federated ones share a trust domain.
	ownDatacenter, otherDatacenter string
}

func (c *originCheck) visit(p store.Pair) {
	ownRoot, otherRoot := rowsOf[ca.Root](p)
	if ownRoot != nil && ownRoot.Active {
		c.ownDomain = ownRoot.ExternalTrustDomain
	}
	if otherRoot != nil && otherRoot.Active {
		c.otherDomain = otherRoot.ExternalTrustDomain
	}
	if own, other := rowsOf[keys.Key](p); own != nil && other != nil {
		c.sharesKey = true
	}
	ownNode, otherNode := rowsOf[catalog.Node](p)
	if ownNode != nil && ownNode.Datacenter != "" {
		c.ownDatacenter = ownNode.Datacenter
	}
	if otherNode != nil && otherNode.Datacenter != "" {
		c.otherDatacenter = otherNode.Datacenter
	}
}

// result takes the index at which the snapshot was saved.
func (c *originCheck) result(index uint64) snapshot.Origin {
	differ := func(own, other string) bool { return own != "" && other != "" && own != other }
	switch {
	case differ(c.ownDatacenter, c.otherDatacenter):
		return snapshot.OtherCluster
	case c.sharesKey || c.ownDomain != "" && c.ownDomain == c.otherDomain:
		return snapshot.SameCluster
	case differ(c.ownDomain, c.otherDomain) || c.hadKeyAt(index):
		return snapshot.OtherCluster
	}
	return snapshot.OriginUnknown
}

// hadKeyAt reports whether one of the present root keys existed at that index. This cluster's snapshot would then hold it.
func (c *originCheck) hadKeyAt(index uint64) bool {
	for key := range keys.Table.Scan(c.current, "") {
		if key.CreateIndex <= index {
			return true
		}
	}
	return false
}
