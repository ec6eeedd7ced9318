package nodeapi

import (
	"context"
	"net"
	"net/http"

	"muster/internal/api/link"
)

// DiskPath, followed by the ID of one of a node's allocations, is where the node asks for the source of that
// allocation's ephemeral disk (GET), and says what came of it (PUT). Under DiskDataPath it fetches the data.
const (
	DiskPath     = "/v1/muster/node/disk/"
	DiskDataPath = "/v1/muster/node/disk-data/"
)

// A DiskSource is the allocation whose ephemeral disk another is to take over.
type DiskSource struct {
	AllocID          string // empty if there is none, or the matter is settled
	NodeID, NodeName string
	Ended            bool
	// Unreachable says why the data cannot be had, or is empty.
	Unreachable string
}

// A DiskOutcome says whether an allocation has a whole copy of its source's data on disk, or starts without any.
type DiskOutcome struct{ Copied bool }

// A DiskOrder is what a node is to do with the ephemeral disk of an allocation that has ended.
type DiskOrder string

// The orders. Without one, a disk that is meant to migrate is kept.
const (
	KeepDisk     DiskOrder = "keep"     // a replacement has no copy yet
	DeleteDisk   DiskOrder = "delete"   // a replacement has a whole copy
	DiskUnwanted DiskOrder = "unwanted" // nothing will replace the allocation
)

// FindDiskSource asks where an allocation of this node is to get its data.
func FindDiskSource(ctx context.Context, servers *link.Link, allocID string) (source DiskSource, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = servers.Call(ctx, link.Call{Method: http.MethodGet, Path: DiskPath + allocID + "?consistent"}, &source)
	return source, err
}

// OpenDisk returns a tunnel on which the source's node sends the data for an allocation of this node.
func OpenDisk(ctx context.Context, servers *link.Link, allocID string) (net.Conn, error) {
	conn, _, err := servers.OpenTunnel(ctx, link.Call{Path: DiskDataPath + allocID})
	return conn, err
}

// SettleDisk reports the outcome. The allocation's tasks may start only once this has succeeded,
// because until then the servers give a later replacement the same source.
func SettleDisk(ctx context.Context, servers *link.Link, allocID string, outcome DiskOutcome) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := servers.Call(ctx, link.Call{Method: http.MethodPut, Path: DiskPath + allocID, Body: outcome}, nil)
	return err
}
