package state

import (
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/wire"
	"muster/internal/store"
)

const maxPools = 10_000 // beyond it, nodes cannot make more

// NodePools holds the pools, besides the two built-in ones: use GetNodePool and ListNodePools.
var NodePools = store.NewTable("node-pools", func(p *api.NodePool) string { return p.Name })

var builtinPools = map[string]*api.NodePool{
	api.NodePoolAll:     {Name: api.NodePoolAll, Description: "Every node of the cluster.", CreateIndex: 1, ModifyIndex: 1},
	api.NodePoolDefault: {Name: api.NodePoolDefault, Description: "The nodes that name no other pool.", CreateIndex: 1, ModifyIndex: 1},
}

// IsBuiltinPool reports whether a pool is one of the two that cannot be changed.
func IsBuiltinPool(name string) bool { return builtinPools[name] != nil }

// GetNodePool returns the pool with that name, or nil.
func GetNodePool(s *store.Snapshot, name string) *api.NodePool {
	if p := builtinPools[name]; p != nil {
		return p
	}
	return NodePools.Get(s, name)
}

// ListNodePools returns the pools, in no order.
func ListNodePools(s *store.Snapshot) []*api.NodePool {
	return append(slices.Collect(NodePools.Scan(s, "")), builtinPools[api.NodePoolAll], builtinPools[api.NodePoolDefault])
}

// PoolCovers reports whether the pool named by a job or a request includes a node's pool.
func PoolCovers(asked, nodes string) bool { return asked == api.NodePoolAll || asked == nodes }

// EnsureNodePool creates a pool that a node names, if it is not there yet.
func EnsureNodePool(tx *store.Tx, name string) error {
	if GetNodePool(tx.Snapshot, name) != nil {
		return nil
	} else if NodePools.Len(tx.Snapshot) >= maxPools {
		return wire.BadRequest("the node pool %q does not exist, and there are %d already", name, maxPools)
	}
	NodePools.Put(tx, &api.NodePool{Name: name, CreateIndex: tx.Index, ModifyIndex: tx.Index})
	return nil
}
