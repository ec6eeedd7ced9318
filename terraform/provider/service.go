package provider

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"muster/internal/acl"
	"muster/internal/api/client"
)

// A service is one instance in the catalog.
type service struct {
	ID                string            `tfsdk:"id"`
	Datacenter        string            `tfsdk:"datacenter"`
	Node              string            `tfsdk:"node"`
	Name              string            `tfsdk:"name"`
	ServiceID         string            `tfsdk:"service_id"`
	Address           string            `tfsdk:"address"`
	Port              int               `tfsdk:"port"`
	Tags              []string          `tfsdk:"tags"`
	Meta              map[string]string `tfsdk:"meta"`
	Weights           map[string]int    `tfsdk:"weights"`
	EnableTagOverride bool              `tfsdk:"enable_tag_override"`
	Checks            []checkBlock      `tfsdk:"check"`
}

var sixteenBits = int64validator.Between(0, 1<<16-1)

var serviceKind = kind[service]{
	name: "service",
	attributes: attributes{
		"id": derivedText, "datacenter": defaultedName, "node": requiredName, "name": requiredName, "service_id": defaultedName,
		"address": optionalText, "tags": optionalList, "meta": optionalMap, "enable_tag_override": optionalSwitch,
		"port": schema.Int64Attribute{Optional: true, Validators: []validator.Int64{sixteenBits}},
		"weights": schema.MapAttribute{
			Optional:    true,
			ElementType: types.Int64Type,
			Validators: []validator.Map{
				mapvalidator.KeysAre(stringvalidator.OneOf("passing", "warning")), mapvalidator.ValueInt64sAre(sixteenBits),
			},
		},
	},
	blocks:     blocks{"check": checkSchema},
	replacedBy: []string{"node", "service_id"},
	datacenter: func(m *service) *string { return &m.Datacenter },

	validate: (*service).validate,
	complete: func(m, config, _ *service) {
		m.ServiceID = cmp.Or(config.ServiceID, m.Name)
		m.ID = m.ServiceID
	},
	toRead:  (*service).toRead,
	toWrite: (*service).toWrite,
	toRemove: func(m *service) []demand {
		return []demand{{acl.ServiceWrite.On(m.Name), acl.NodeWrite.Over(acl.AnyCase, m.Node)}}
	},

	identify: (*service).identify,
	read:     (*service).read,
	write:    (*service).write,
	remove: func(m *service, s site) error {
		return s.put("/v1/catalog/deregister", consul.CatalogDeregistration{Node: m.Node, ServiceID: m.ServiceID}, nil)
	},
}

func (m *service) validate() (_ []string, err error) {
	for i, check := range m.Checks {
		if slices.ContainsFunc(m.Checks[:i], func(other checkBlock) bool { return other.ID == check.ID }) {
			return nil, fmt.Errorf("the check_id %q is given twice", check.ID)
		}
		_, invalid := check.definition()
		err = cmp.Or(err, invalid)
	}
	return nil, err
}

func (m *service) toRead() []demand {
	if m.Name == "" { // it is being imported
		return all(acl.NodeRead.Over(acl.AnyCase, m.Node))
	}
	return all(acl.NodeRead.Over(acl.AnyCase, m.Node), acl.ServiceRead.Over(acl.AnyCase, m.Name))
}

func (m *service) toWrite(old *service) []demand {
	if old != nil && old.Name != m.Name {
		return all(acl.ServiceWrite.Over(acl.AnyCase, m.Name), acl.ServiceWrite.On(old.Name))
	}
	return all(acl.ServiceWrite.Over(acl.AnyCase, m.Name))
}

func (m *service) identify(id string) error {
	m.Node, m.ServiceID, _ = strings.Cut(id, "/")
	if m.Node == "" || m.ServiceID == "" {
		return errors.New("it must be NODE/SERVICE_ID")
	}
	m.ID = m.ServiceID
	return nil
}

func (m *service) weights() consul.AgentWeights {
	weight := func(name string) int {
		if n, set := m.Weights[name]; set {
			return n
		}
		return 1
	}
	return consul.AgentWeights{Passing: weight("passing"), Warning: weight("warning")}
}

// stored returns the instance, which is nil if its node has none such, and its checks by ID.
func (m *service) stored(s site) (*consul.AgentService, map[string]*consul.HealthCheck, error) {
	host, err := readNode(s, m.Node)
	if err != nil {
		return nil, nil, err
	}
	instance := host.Services[m.ServiceID]
	if instance != nil && instance.Kind != consul.ServiceKindTypical {
		return nil, nil, fmt.Errorf("%q is a %s, which this resource cannot describe", m.ServiceID, instance.Kind)
	}
	var onNode consul.HealthChecks
	err = s.get("/v1/health/node/"+client.EscapePath(m.Node), &onNode)
	checks := map[string]*consul.HealthCheck{}
	for _, check := range onNode {
		if check.ServiceID == m.ServiceID {
			checks[check.CheckID] = check
		}
	}
	return instance, checks, err
}

func (m *service) read(s site) error {
	instance, checks, err := m.stored(s)
	switch {
	case err != nil:
		return err
	case instance == nil && m.Name == "":
		return fmt.Errorf("node %q has no instance %q, or the token lacks 'service:read' on its name", m.Node, m.ServiceID)
	case instance == nil:
		return errGone
	}
	m.Name = instance.Service
	m.Address = instance.Address
	m.Port = instance.Port
	m.Meta = instance.Meta
	m.Tags = instance.Tags
	m.EnableTagOverride = instance.EnableTagOverride
	if instance.Weights != m.weights() {
		m.Weights = map[string]int{"passing": instance.Weights.Passing, "warning": instance.Weights.Warning}
	}
	was := map[string]checkBlock{}
	for _, check := range m.Checks {
		was[check.ID] = check
	}
	m.Checks = nil
	for id, check := range checks {
		m.Checks = append(m.Checks, was[id].updated(check))
	}
	return nil
}

func (m *service) write(s site, old *service) error {
	if m.weights().Passing == 0 { // which the server would take for no weights at all
		return errors.New("the passing weight must be at least 1")
	}
	instance, checks, err := m.stored(s)
	if errors.Is(err, errGone) {
		return fmt.Errorf("there is no node %q: register it first, for example with muster_node", m.Node)
	}
	if err != nil {
		return err
	}
	instance = cmp.Or(instance, &consul.AgentService{ID: m.ServiceID}) // what has no attribute stays
	instance.Service = m.Name
	instance.Address = m.Address
	instance.Port = m.Port
	instance.Tags = m.Tags
	instance.Meta = m.Meta
	instance.Weights = m.weights()
	instance.EnableTagOverride = m.EnableTagOverride
	registration := consul.CatalogRegistration{Node: m.Node, SkipNodeUpdate: true, Service: instance}
	for _, check := range m.Checks {
		row, err := check.row(m.ServiceID, checks[check.ID])
		if err != nil {
			return err
		}
		registration.Checks = append(registration.Checks, row)
	}
	if err := s.put("/v1/catalog/register", registration, nil); err != nil {
		return err
	}
	for _, was := range cmp.Or(old, new(service)).Checks {
		if checks[was.ID] != nil && !slices.ContainsFunc(m.Checks, func(check checkBlock) bool { return check.ID == was.ID }) {
			if err := s.put("/v1/catalog/deregister", consul.CatalogDeregistration{Node: m.Node, CheckID: was.ID}, nil); err != nil {
				return err
			}
		}
	}
	return nil
}
