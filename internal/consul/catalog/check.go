package catalog

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"muster/internal/api/wire"
	"muster/internal/store"
)

// A Status is the state of a check.
type Status string

// The statuses, from best to worst.
const (
	Passing  Status = "passing"
	Warning  Status = "warning"
	Critical Status = "critical"
)

func init() { store.Enum(store.Level1, Passing, Warning, Critical) }

// Valid reports whether s is one of the three statuses.
func (s Status) Valid() bool { return s == Passing || s == Warning || s == Critical }

// Worse returns the worse of two statuses.
func (s Status) Worse(other Status) Status {
	if s == Critical || other == Passing {
		return s
	}
	return other
}

// Names that clients know. The leader maintains these entries from gossip.
const (
	SerfCheckID   = "serfHealth"
	ServerService = "consul"
)

// The ID of the check that puts a node in maintenance, and the start of those for instances. Clients know them.
const (
	NodeMaintenanceID        = "_node_maintenance"
	ServiceMaintenancePrefix = "_service_maintenance:"
)

// A Check is the latest result of a health check of a node or, with a ServiceID, of an instance.
type Check struct {
	Node        string
	CheckID     string `key:"check_id,id"`
	Name        string
	Status      Status
	Notes       string
	Output      string
	ServiceID   string
	ServiceName string
	ServiceTags []string
	Type        string
	Interval    string      `json:",omitempty"`
	Timeout     string      `json:",omitempty"`
	Definition  *Definition `cbor:",omitzero"`
	store.Stamp
}

// IsMaintenance reports whether the check stands for the maintenance of its node or instance.
func (c *Check) IsMaintenance() bool {
	return c.CheckID == NodeMaintenanceID || strings.HasPrefix(c.CheckID, ServiceMaintenancePrefix)
}

// A Definition says how to run a check. The catalog only stores it, for external
// monitors; the checks that an agent runs are registered with that agent.
type Definition struct {
	HTTP                           string              `json:",omitempty"`
	Header                         map[string][]string `json:",omitempty"`
	Method                         string              `json:",omitempty"`
	Body                           string              `json:",omitempty"`
	TLSServerName                  string              `json:",omitempty"`
	TLSSkipVerify                  bool                `json:",omitempty"`
	TCP                            string              `json:",omitempty"`
	TCPUseTLS                      bool                `json:",omitempty"`
	UDP                            string              `json:",omitempty"`
	GRPC                           string              `json:",omitempty"`
	GRPCUseTLS                     bool                `json:",omitempty"`
	OSService                      string              `json:",omitempty"`
	ScriptArgs                     []string            `json:",omitempty" key:"script_args,args"`
	Interval                       wire.Duration       `json:",omitempty"`
	Timeout                        wire.Duration       `json:",omitempty"`
	TTL                            wire.Duration       `json:",omitempty"`
	DeregisterCriticalServiceAfter wire.Duration       `json:",omitempty"`
}

func (d *Definition) kind() string {
	switch {
	case d.HTTP != "":
		return "http"
	case d.TCP != "":
		return "tcp"
	case d.UDP != "":
		return "udp"
	case d.GRPC != "":
		return "grpc"
	case d.ScriptArgs != nil:
		return "script"
	case d.TTL != 0:
		return "ttl"
	}
	return ""
}

// Checks is keyed by node and ID. Other packages only read it and hook onto it.
var Checks = store.NewTable("checks", func(c *Check) string { return store.Key(fold(c.Node), c.CheckID) })

// checksByOwner finds the checks of an instance. A node's own checks are under the empty service ID.
var checksByOwner = store.NewIndex(Checks, func(c *Check) []string { return []string{store.Key(fold(c.Node), c.ServiceID)} })

// GetCheck returns a check, or nil.
func GetCheck(s *store.Snapshot, node, id string) *Check {
	return Checks.Get(s, store.Key(fold(node), id))
}

// ChecksOn returns the checks of a node and of its instances, by ID.
func ChecksOn(s *store.Snapshot, node string) []*Check {
	return slices.Collect(Checks.Scan(s, store.Key(fold(node), "")))
}

func checksOf(s *store.Snapshot, node, serviceID string) []*Check {
	return slices.Collect(checksByOwner.Find(s, store.Key(fold(node), serviceID)))
}

// Normalize fills in defaults, and refuses a check that cannot be stored.
func (c *Check) Normalize() error {
	c.CheckID = cmp.Or(c.CheckID, c.Name)
	c.Status = cmp.Or(c.Status, Critical)
	c.Definition = new(*cmp.Or(c.Definition, NoDefinition))
	if len(c.Definition.Header) == 0 {
		c.Definition.Header = nil
	}
	if len(c.Definition.ScriptArgs) == 0 {
		c.Definition.ScriptArgs = nil
	}
	c.Type = cmp.Or(c.Type, c.Definition.kind())
	switch {
	case c.CheckID == "":
		return wire.BadRequest("A check needs a CheckID or a Name")
	case c.Type == "session":
		return wire.BadRequest("Check %.200q has the type session, which Muster does not support", c.CheckID)
	case !c.Status.Valid():
		return wire.BadRequest("Invalid status %.64q for check %.200q: use passing, warning or critical", c.Status, c.CheckID)
	}
	return cmp.Or(ValidateName("check ID", c.CheckID), ValidateName("service ID", c.ServiceID))
}

// Same reports whether two normalized checks differ in nothing but their stamp.
func (c *Check) Same(other *Check) bool {
	return other != nil && c.Node == other.Node && c.CheckID == other.CheckID && c.Name == other.Name && c.Status == other.Status &&
		c.Notes == other.Notes && c.Output == other.Output && c.ServiceID == other.ServiceID && c.ServiceName == other.ServiceName &&
		slices.Equal(c.ServiceTags, other.ServiceTags) && c.Type == other.Type && c.Interval == other.Interval &&
		c.Timeout == other.Timeout && reflect.DeepEqual(cmp.Or(c.Definition, NoDefinition), cmp.Or(other.Definition, NoDefinition))
}

// PutCheck stores a normalized check and returns its row.
func PutCheck(tx *store.Tx, c Check) (*Check, error) {
	host := GetNode(tx.Snapshot, c.Node)
	if host == nil {
		return nil, wire.BadRequest("Missing node registration: there is no node %.200q", c.Node)
	}
	c.Node = host.Node
	c.ServiceName = ""
	c.ServiceTags = []string{}
	c.Stamp = store.Stamp{}
	if c.ServiceID != "" {
		owner := GetService(tx.Snapshot, c.Node, c.ServiceID)
		if owner == nil {
			return nil, unknownService(c)
		}
		c.ServiceName = owner.Service
		c.ServiceTags = owner.Tags
	}
	stored := GetCheck(tx.Snapshot, c.Node, c.CheckID)
	if c.Same(stored) {
		return stored, nil
	}
	if stored != nil {
		c.Stamp = stored.Stamp
	}
	c.Stamp = c.Next(tx)
	Checks.Put(tx, &c)
	return &c, nil
}

func unknownService(c Check) error {
	return wire.BadRequest("Missing service registration: check %q names the unknown service ID %q", c.CheckID, c.ServiceID)
}

// DeleteCheck removes a check.
func DeleteCheck(tx *store.Tx, node, id string) { Checks.Delete(tx, store.Key(fold(node), id)) }
