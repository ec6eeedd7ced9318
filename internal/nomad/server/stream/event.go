package stream

import (
	"cmp"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/auth/login"
	"muster/internal/nomad/server/csi"
	"muster/internal/nomad/server/service"
	"muster/internal/nomad/server/state"
	"muster/internal/nomad/server/variable"
	"muster/internal/store"
)

var observed = slices.Concat([]store.Observable{
	state.Jobs, state.Evals, state.Allocs, state.Deployments, state.Nodes, state.NodePools, service.Table, state.HostVolumes, variable.Table,
}, csi.Observed, login.Observed, identity.Observed)

// Nomad's client library has no constants for these topics.
const (
	topicHostVolume  api.Topic = "HostVolume"
	topicCSIVolume   api.Topic = "CSIVolume"
	topicVariable    api.Topic = "Variable"
	topicToken       api.Topic = "ACLToken"
	topicPolicy      api.Topic = "ACLPolicy"
	topicRole        api.Topic = "ACLRole"
	topicAuthMethod  api.Topic = "ACLAuthMethod"
	topicBindingRule api.Topic = "ACLBindingRule"
)

// An event is a row as one command left it. Rows never change, so all else is worked out when it is read.
type event struct {
	kind    string
	row     any
	spec    *api.Job // of a job or an allocation
	deleted bool
}

// An eventHeader is what subscribers choose events by.
type eventHeader struct {
	Topic          api.Topic
	Key, Namespace string
	FilterKeys     []string
}

func (e event) header() eventHeader {
	switch row := e.row.(type) {
	case *state.Job:
		return eventHeader{api.TopicJob, row.ID, row.Namespace, nil}
	case *api.Evaluation:
		return eventHeader{api.TopicEvaluation, row.ID, row.Namespace, []string{row.JobID, row.DeploymentID}}
	case *state.Alloc:
		return eventHeader{api.TopicAllocation, row.ID, row.Job.Namespace, []string{row.Job.ID, row.DeploymentID}}
	case *state.Deployment:
		return eventHeader{api.TopicDeployment, row.ID, row.Namespace, []string{row.JobID}}
	case *api.ServiceRegistration:
		return eventHeader{api.TopicService, row.ID, row.Namespace, []string{row.JobID, row.ServiceName}}
	case *state.HostVolume:
		return eventHeader{topicHostVolume, row.ID, row.Namespace, []string{row.ID, row.Name, row.PluginID}}
	case *api.CSIVolume:
		return eventHeader{topicCSIVolume, row.ID, row.Namespace, []string{row.ID, row.Name, row.PluginID}}
	case *state.Node:
		return eventHeader{Topic: api.TopicNode, Key: row.ID}
	case *api.NodePool:
		return eventHeader{Topic: api.TopicNodePool, Key: row.Name}
	case *variable.Variable:
		return eventHeader{topicVariable, row.Path, row.Namespace, nil}
	case *identity.Token:
		return eventHeader{Topic: topicToken, Key: row.AccessorID}
	case *identity.Policy:
		return eventHeader{Topic: topicPolicy, Key: row.Name}
	case *identity.Role:
		return eventHeader{Topic: topicRole, Key: row.ID, FilterKeys: []string{row.Name}}
	case *login.Method:
		return eventHeader{Topic: topicAuthMethod, Key: row.Name}
	case *login.BindingRule:
		return eventHeader{Topic: topicBindingRule, Key: row.ID, FilterKeys: []string{row.AuthMethod}}
	}
	panic("stream: an event holds a row of no known table")
}

// need is what a caller must hold to read the row through its own route, and so to get the event.
func (h eventHeader) need() acl.Need {
	switch h.Topic {
	case topicHostVolume:
		return acl.HostVolumeRead.On(h.Namespace)
	case topicCSIVolume:
		return acl.CSIReadVolume.On(h.Namespace)
	case api.TopicNode:
		return acl.NomadNodeRead.Need()
	case api.TopicNodePool:
		return acl.NodePoolRead.On(h.Key)
	case topicVariable:
		return acl.VariableList.At(h.Namespace, h.Key)
	case topicToken, topicPolicy, topicRole, topicAuthMethod, topicBindingRule:
		return acl.ACLWrite.Need()
	}
	return acl.ReadJob.On(h.Namespace)
}

type payload struct {
	Job        *api.Job                 `json:",omitempty"`
	Deleted    bool                     `json:",omitempty"`
	Evaluation *api.Evaluation          `json:",omitempty"`
	Allocation *api.Allocation          `json:",omitempty"`
	Deployment *state.Deployment        `json:",omitempty"`
	Service    *api.ServiceRegistration `json:",omitempty"`
	Volume     any                      `json:",omitempty"` // a host volume or a CSI volume
	Node       *nodePayload             `json:",omitempty"`
	NodePool   *poolPayload             `json:",omitempty"`
	Metadata   *api.VariableMetadata    `json:",omitempty"` // of a variable

	identity.EventPayload
	AuthMethod     *login.NomadMethod `json:",omitempty"`
	ACLBindingRule *login.NomadRule   `json:",omitempty"`
}

// poolPayload drops the MarshalJSON that spells a duration as text, which clients cannot decode in an event.
type poolPayload api.NodePool

type nodePayload struct {
	*api.Node
	SecretID string // always empty; clients check that it is
}

func (e event) payload() (p payload) {
	switch row := e.row.(type) {
	case *state.Job:
		p.Job = new(*cmp.Or(e.spec, &api.Job{ID: &row.ID, Namespace: &row.Namespace}))
		p.Deleted = e.deleted
		// A dispatched job's payload may be a secret, and Nomad's client cannot decode it here.
		p.Job.Status = &row.Status
		p.Job.ModifyIndex = &row.ModifyIndex
		p.Job.Payload = nil
	case *api.Evaluation:
		p.Evaluation = row
	case *state.Alloc:
		p.Allocation = row.ViewOf(e.spec)
		p.Allocation.Job = nil // as in Nomad
	case *state.Deployment:
		p.Deployment = row
	case *api.ServiceRegistration:
		p.Service = row
	case *state.HostVolume:
		p.Volume = row.View()
	case *api.CSIVolume:
		p.Volume = row
	case *state.Node:
		p.Node = &nodePayload{Node: &row.Node}
	case *api.NodePool:
		p.NodePool = (*poolPayload)(row)
	case *variable.Variable:
		p.Metadata = new(row.PublicMetadata())
		p.Deleted = e.deleted
	case *identity.Token:
		p.EventPayload = row.EventPayload()
	case *identity.Policy:
		p.EventPayload = row.EventPayload()
	case *identity.Role:
		p.EventPayload = row.EventPayload()
	case *login.Method:
		p.AuthMethod = row.NomadReply()
	case *login.BindingRule:
		p.ACLBindingRule = row.NomadReply()
	}
	return p
}

// specFinder finds the versions of jobs around one log entry, so that events need not keep its snapshots alive.
type specFinder struct {
	before, after *store.Snapshot
	last          *api.Job // most of a plan's allocations share one
}

func (s *specFinder) find(ref state.JobRef, index uint64) *api.Job {
	if s.last == nil || *s.last.JobModifyIndex != index || state.JobRefOf(s.last) != ref {
		s.last = cmp.Or(state.SpecAt(s.after, ref, index), state.SpecAt(s.before, ref, index))
	}
	return s.last
}

// eventOf returns the event for a change, which has no kind if nothing is to be sent.
func eventOf(c store.Change, versions *specFinder) event {
	e := event{row: cmp.Or(c.After, c.Before), deleted: c.After == nil}
	switch row := e.row.(type) {
	case *state.Job:
		e.kind = kindOf(c, jobKind)
		if e.kind != noEvent {
			e.spec = versions.find(row.JobRef, row.SpecIndex)
		}
	case *state.Alloc:
		if !e.deleted {
			e.spec = versions.find(row.Job, row.SpecIndex)
			if e.spec != nil { // else the same log entry made and collected it
				e.kind = kindOf(c, allocKind)
			}
		}
	case *api.Evaluation:
		e.kind = kindOf(c, evalKind)
	case *state.Deployment:
		e.kind = kindOf(c, deploymentKind)
	case *state.Node:
		e.kind = kindOf(c, nodeKind)
	case *api.ServiceRegistration:
		e.kind = "ServiceRegistration"
		if e.deleted {
			e.kind = "ServiceDeregistration"
		}
	case *state.HostVolume:
		e.kind = "HostVolumeRegistered"
		if e.deleted {
			e.kind = "HostVolumeDeleted"
		}
	case *api.NodePool:
		e.kind = "NodePoolUpserted"
		if e.deleted {
			e.kind = "NodePoolDeleted"
		}
	case *variable.Variable:
		e.kind = kindOf(c, variableKind)
	case *identity.Token:
		e.kind = aclKind(topicToken, row.API, e.deleted)
	case *identity.Policy:
		e.kind = aclKind(topicPolicy, row.API, e.deleted)
	case *identity.Role:
		e.kind = aclKind(topicRole, row.API, e.deleted)
	case *login.Method:
		e.kind = aclKind(topicAuthMethod, row.API, e.deleted)
	case *login.BindingRule:
		e.kind = aclKind(topicBindingRule, row.API, e.deleted)
	default:
		e.kind, e.row = csi.EventOf(c, versions.after)
	}
	return e
}
