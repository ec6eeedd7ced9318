package member

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/serf/serf"

	"muster/internal/acl"
	"muster/internal/cluster"
	"muster/internal/discovery/catalog"
	"muster/internal/route"
	"muster/internal/store"
)

// reconcileEvery bounds how long an entry that was changed by hand stays wrong.
const reconcileEvery = time.Minute

// A sighting is what gossip says of one agent.
type sighting struct {
	Node    catalog.Node // ID, name, address and datacenter
	Health  catalog.Check
	Service *catalog.Service // if it is a server
}

func sight(m serf.Member) (sighting, error) {
	profile := ProfileOf(m)
	s := sighting{
		Node: catalog.Node{ID: profile.NodeID, Node: m.Name, Address: m.Addr.String(), Datacenter: profile.Datacenter},
		Health: catalog.Check{
			Node: m.Name, CheckID: catalog.SerfCheckID, Name: "Serf Health Status",
			Status: catalog.Passing, Output: "Agent alive and reachable",
		},
	}
	if m.Status == serf.StatusFailed {
		s.Health.Status, s.Health.Output = catalog.Critical, "Agent not live or unreachable"
	}
	if !profile.Server {
		return s, s.Node.Validate()
	}
	s.Service = &catalog.Service{Service: catalog.ServerService, Port: profile.Port, Meta: map[string]string{
		"raft_version": m.Tags["raft_vsn"], "version": strings.Split(m.Tags["build"], ":")[0], "muster_version": m.Tags["muster"],
	}}
	return s, errors.Join(s.Node.Validate(), s.Service.Normalize())
}

// node returns the row to store. Metadata and tagged addresses are the agent's own to report.
func (s *sighting) node(stored *catalog.Node) catalog.Node {
	node := s.Node
	if stored != nil {
		node.Meta, node.TaggedAddresses, node.Locality = stored.Meta, stored.TaggedAddresses, stored.Locality
	}
	return node
}

func (s *sighting) recorded(state *store.Snapshot) bool {
	stored := catalog.GetNode(state, s.Node.Node)
	service := catalog.GetService(state, s.Node.Node, catalog.ServerService)
	node := s.node(stored)
	return node.Same(stored) && s.Health.Same(catalog.GetCheck(state, s.Node.Node, catalog.SerfCheckID)) &&
		(s.Service == nil && service == nil || s.Service != nil && s.Service.Same(service))
}

var record = store.NewCommand("member.record", func(tx *store.Tx, s sighting) (struct{}, error) {
	name := s.Node.Node
	if stored := catalog.GetNode(tx.Snapshot, name); stored != nil && stored.ID != "" && !strings.EqualFold(stored.ID, s.Node.ID) {
		catalog.DeleteNode(tx, name) // another machine has the name now, and gossip allows it only one holder
	}
	_, err := catalog.PutNode(tx, s.node(catalog.GetNode(tx.Snapshot, name)))
	if err == nil {
		_, err = catalog.PutCheck(tx, s.Health)
	}
	if s.Service == nil {
		catalog.DeleteService(tx, name, catalog.ServerService)
	} else if err == nil {
		_, err = catalog.PutService(tx, name, *s.Service)
	}
	return struct{}{}, err
})

// A Reconciler makes the catalog say what gossip says, on the leader's own authority.
type Reconciler struct {
	Server     *cluster.Server
	Pool       *cluster.Pool
	Datacenter string
	Logger     hclog.Logger
}

// Duty returns the leader's part. The leader is in the catalog before it serves,
// because clients create a session on its node at once.
func (rc Reconciler) Duty() cluster.Duty {
	return cluster.Duty{Name: "reconcile members", Prepare: rc.reconcile, Run: func(ctx context.Context) error {
		ticker := time.NewTicker(reconcileEvery)
		defer ticker.Stop()
		for {
			changed := rc.Pool.Changed()
			if err := rc.reconcile(ctx); err != nil {
				return err
			}
			select {
			case <-changed:
			case <-ticker.C:
			case <-ctx.Done():
				return nil
			}
		}
	}}
}

func (rc Reconciler) reconcile(ctx context.Context) error {
	present := map[string]bool{}
	for _, m := range rc.Pool.Members() {
		if m.Status == serf.StatusLeft || ProfileOf(m).Datacenter != rc.Datacenter {
			continue
		}
		present[strings.ToLower(m.Name)] = true
		s, err := sight(m)
		if err == nil && !s.recorded(rc.Server.Store().Snapshot()) {
			_, err = record.Run(ctx, rc.Server, s)
		}
		if _, unfit := errors.AsType[*route.Error](err); unfit { // one odd member must not hold up the rest
			rc.Logger.Warn("member left out of the catalog", "member", m.Name, "error", err)
		} else if err != nil {
			return fmt.Errorf("record member %q: %w", m.Name, err)
		}
	}
	state := rc.Server.Store().Snapshot()
	for node := range catalog.Nodes.Scan(state, "") {
		// A node with no gossip check was registered by hand, and is not ours to remove.
		if !present[strings.ToLower(node.Node)] && catalog.GetCheck(state, node.Node, catalog.SerfCheckID) != nil {
			rc.Logger.Info("removing a departed member from the catalog", "member", node.Node)
			if err := catalog.Deregister(ctx, rc.Server, catalog.Deregistration{Node: node.Node}, acl.Housekeeping); err != nil {
				return fmt.Errorf("remove member %q: %w", node.Node, err)
			}
		}
	}
	return nil
}

// Grace is how long a new leader gives gossip to bring word of a node that it does not know.
const Grace = 10 * time.Minute
