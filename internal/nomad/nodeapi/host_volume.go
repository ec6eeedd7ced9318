package nodeapi

import (
	"context"
	"fmt"
	"net/http"
	"strconv"

	"muster/internal/api/link"
	"muster/internal/api/wire"
)

// HostVolumesPath is where a node watches its dynamic host volumes (GET) and reports on one (PUT).
const HostVolumesPath = "/v1/muster/node/host-volumes"

// MkdirPlugin is the host volume plugin that every node has.
const MkdirPlugin = "mkdir"

// GCVolumesAttribute is set on a node whose dynamic host volumes are to be forgotten with it.
const GCVolumesAttribute = "muster.gc_volumes_on_node_gc"

// HostVolumePluginAttribute names the node attribute that holds a plugin's version.
func HostVolumePluginAttribute(plugin string) string {
	return "plugins.host_volume." + plugin + ".version"
}

// HostVolumeParameters are what a node is asked to provide.
type HostVolumeParameters struct {
	MinBytes, MaxBytes int64             `cbor:",omitempty"`
	Parameters         map[string]string `cbor:",omitempty"`
	// RegisteredPath and RegisteredBytes describe a volume that no plugin made.
	RegisteredPath  string `cbor:",omitempty"`
	RegisteredBytes int64  `cbor:",omitempty"`
}

// A HostVolume is a dynamic host volume as its node is told of it.
type HostVolume struct {
	ID, Namespace, Name, NodePool string
	PluginID                      string // empty for a registered volume
	HostVolumeParameters
	Path  string // empty until the node has first provided it
	Ready bool   // as far as the servers know
	// Order is the index of the order that the node has yet to carry out, or 0. It is to
	// delete the volume if Delete is set, and otherwise to provide it with these parameters.
	Order       uint64
	Delete      bool
	ModifyIndex uint64
}

// A HostVolumeReport is the outcome of an order or, if Order is 0, of a check that the volume is there.
type HostVolumeReport struct {
	ID    string
	Order uint64
	Path  string
	Bytes int64
	Error string
}

// A HostVolumeUse is the host volume that one volume block of an allocation was given.
type HostVolumeUse struct {
	Block, Name string
	ID          string `cbor:",omitempty"` // empty for a volume from the node's configuration
	Writes      bool   `cbor:",omitempty"`
	// SingleWriter is set if it writes, and no other allocation may.
	SingleWriter bool `cbor:",omitempty"`
}

// HostVolumeConflict returns the name of a volume that two allocations on one node cannot use at once, or "".
func HostVolumeConflict(these, those []HostVolumeUse) string {
	for _, a := range these {
		for _, b := range those {
			if a.Name == b.Name && a.ID == b.ID && a.Writes && b.Writes && (a.SingleWriter || b.SingleWriter) {
				return a.Name
			}
		}
	}
	return ""
}

// WatchHostVolumes waits, for up to a few minutes, until the node's volumes have changed since an index.
// Absence from the list is no order to delete one.
func WatchHostVolumes(ctx context.Context, servers *link.Link, since uint64) (all []HostVolume, index uint64, err error) {
	header, err := servers.Call(ctx, link.Call{Method: http.MethodGet, Path: fmt.Sprint(HostVolumesPath, "?index=", since)}, &all)
	if err != nil {
		return nil, 0, err
	}
	index, err = strconv.ParseUint(header.Get(wire.Nomad.IndexHeader()), 10, 64)
	return all, index, err
}

// ReportHostVolume sends a report, which may be sent again.
func ReportHostVolume(ctx context.Context, servers *link.Link, report HostVolumeReport) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := servers.Call(ctx, link.Call{Method: http.MethodPut, Path: HostVolumesPath, Body: report}, nil)
	return err
}
