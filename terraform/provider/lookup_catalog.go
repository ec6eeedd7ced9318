package provider

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	consul "github.com/hashicorp/consul/api"
	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"muster/internal/acl"
	"muster/internal/api/client"
)

// A catalogQuery is what the catalog's data sources have in common.
type catalogQuery struct {
	Datacenter string         `tfsdk:"datacenter"`
	Options    []queryOptions `tfsdk:"query_options"`
}

type queryOptions struct {
	Datacenter string            `tfsdk:"datacenter"`
	NodeMeta   map[string]string `tfsdk:"node_meta"`
}

var (
	queryBlocks = lookupBlocks{"query_options": schema.ListNestedBlock{
		Validators: []validator.List{listvalidator.SizeAtMost(1)},
		NestedObject: schema.NestedBlockObject{Attributes: lookupAttributes{
			"node_meta": optionalMap,
			"datacenter": schema.StringAttribute{
				Optional:   true,
				Validators: []validator.String{stringvalidator.ConflictsWith(path.MatchRoot("datacenter"))},
			},
		}},
	}}
	textList = types.ListType{ElemType: types.StringType}
	textMap  = types.MapType{ElemType: types.StringType}
)

func foundList(element attr.Type) schema.Attribute {
	return schema.ListAttribute{Computed: true, ElementType: element}
}

func (q *catalogQuery) datacenter() *string {
	q.Datacenter = cmp.Or(q.Datacenter, only(q.Options).Datacenter)
	return &q.Datacenter
}

// list reads a list whose rows need permission. hidden explains why rows may be missing, if any may.
func (q *catalogQuery) list(s site, path string, query url.Values, permission acl.Permission, rows any) (hidden, err error) {
	for key, value := range only(q.Options).NodeMeta {
		query.Add("node-meta", key+":"+value)
	}
	shortened, err := s.list(path+"?"+query.Encode(), rows)
	if err != nil || !shortened && s.agent.Token != "" { // a caller with no token is not told
		return nil, err
	}
	err = s.require(demand{permission.Over(acl.Tree, "")})
	if _, refused := errors.AsType[refusal](err); refused {
		return fmt.Errorf("ACLs may have left rows out of the list\n%w", err), nil
	}
	if err == nil && shortened {
		return errors.New("ACLs have left rows out of the list"), nil
	}
	return nil, err
}

type serviceFound struct {
	catalogQuery
	Name      string          `tfsdk:"name"`
	Tag       string          `tfsdk:"tag"`
	Filter    string          `tfsdk:"filter"`
	Instances []instanceFound `tfsdk:"service"`
}

type instanceFound struct {
	ID                string            `tfsdk:"id"`
	Name              string            `tfsdk:"name"`
	Address           string            `tfsdk:"address"`
	Port              int               `tfsdk:"port"`
	Tags              []string          `tfsdk:"tags"`
	Meta              map[string]string `tfsdk:"meta"`
	EnableTagOverride bool              `tfsdk:"enable_tag_override"`
	NodeID            string            `tfsdk:"node_id"`
	NodeName          string            `tfsdk:"node_name"`
	NodeAddress       string            `tfsdk:"node_address"`
	NodeMeta          map[string]string `tfsdk:"node_meta"`
	TaggedAddresses   map[string]string `tfsdk:"tagged_addresses"`
	CreateIndex       uint64            `tfsdk:"create_index"`
	ModifyIndex       uint64            `tfsdk:"modify_index"`
}

var serviceLookup = lookup[serviceFound]{
	name: "service",
	attributes: lookupAttributes{
		"datacenter": defaultedName, "name": requiredName, "tag": optionalText, "filter": optionalText,
		"service": foundList(types.ObjectType{AttrTypes: map[string]attr.Type{
			"id":                  types.StringType,
			"name":                types.StringType,
			"address":             types.StringType,
			"port":                types.Int64Type,
			"tags":                textList,
			"meta":                textMap,
			"enable_tag_override": types.BoolType,
			"node_id":             types.StringType,
			"node_name":           types.StringType,
			"node_address":        types.StringType,
			"node_meta":           textMap,
			"tagged_addresses":    textMap,
			"create_index":        types.NumberType,
			"modify_index":        types.NumberType,
		}}),
	},
	blocks:     queryBlocks,
	datacenter: (*serviceFound).datacenter,
	read: func(m *serviceFound, s site) error {
		if err := s.require(demand{acl.ServiceRead.Over(acl.AnyCase, m.Name).AsSidecar()}); err != nil {
			return err
		}
		query := url.Values{"tag": {m.Tag}, "filter": {m.Filter}}
		maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
		var rows []consul.CatalogService
		hidden, err := m.list(s, "/v1/catalog/service/"+client.EscapePath(m.Name), query, acl.NodeRead, &rows)
		for _, r := range rows {
			m.Instances = append(m.Instances, instanceFound{
				ID:                r.ServiceID,
				Name:              r.ServiceName,
				Address:           cmp.Or(r.ServiceAddress, r.Address),
				Port:              r.ServicePort,
				Tags:              r.ServiceTags,
				Meta:              r.ServiceMeta,
				EnableTagOverride: r.ServiceEnableTagOverride,
				NodeID:            r.ID,
				NodeName:          r.Node,
				NodeAddress:       r.Address,
				NodeMeta:          r.NodeMeta,
				TaggedAddresses:   r.TaggedAddresses,
				CreateIndex:       r.CreateIndex,
				ModifyIndex:       r.ModifyIndex,
			})
		}
		return cmp.Or(err, hidden)
	},
}

type servicesFound struct {
	catalogQuery
	Names    []string          `tfsdk:"names"`
	Services map[string]string `tfsdk:"services"` // each one's tags, with spaces between them
	Tags     map[string]string `tfsdk:"tags"`     // each one's services, likewise
}

var servicesLookup = lookup[servicesFound]{
	name:       "services",
	attributes: lookupAttributes{"datacenter": defaultedName, "names": foundList(types.StringType), "services": foundMap, "tags": foundMap},
	blocks:     queryBlocks,
	datacenter: (*servicesFound).datacenter,
	read: func(m *servicesFound, s site) error {
		var tags map[string][]string
		hidden, err := m.list(s, "/v1/catalog/services", url.Values{}, acl.ServiceRead, &tags)
		if hidden != nil {
			s.warn(hidden.Error())
		}
		m.Names = slices.Sorted(maps.Keys(tags))
		m.Services = map[string]string{}
		m.Tags = map[string]string{}
		for _, name := range m.Names {
			m.Services[name] = strings.Join(tags[name], " ")
			for _, tag := range tags[name] {
				m.Tags[tag] = strings.TrimPrefix(m.Tags[tag]+" "+name, " ")
			}
		}
		return err
	},
}

type nodesFound struct {
	catalogQuery
	IDs   []string    `tfsdk:"node_ids"`
	Names []string    `tfsdk:"node_names"`
	Nodes []nodeFound `tfsdk:"nodes"`
}

type nodeFound struct {
	ID              string            `tfsdk:"id"`
	Node            string            `tfsdk:"name"`
	Address         string            `tfsdk:"address"`
	Meta            map[string]string `tfsdk:"meta"`
	TaggedAddresses map[string]string `tfsdk:"tagged_addresses"`
}

var nodesLookup = lookup[nodesFound]{
	name: "nodes",
	attributes: lookupAttributes{
		"datacenter": defaultedName, "node_ids": foundList(types.StringType), "node_names": foundList(types.StringType),
		"nodes": foundList(types.ObjectType{AttrTypes: map[string]attr.Type{
			"id": types.StringType, "name": types.StringType, "address": types.StringType, "meta": textMap, "tagged_addresses": textMap,
		}}),
	},
	blocks:     queryBlocks,
	datacenter: (*nodesFound).datacenter,
	read: func(m *nodesFound, s site) error {
		hidden, err := m.list(s, "/v1/catalog/nodes", url.Values{}, acl.NodeRead, &m.Nodes)
		if hidden != nil {
			s.warn(hidden.Error())
		}
		for _, n := range m.Nodes {
			m.IDs = append(m.IDs, n.ID)
			m.Names = append(m.Names, n.Node)
		}
		return err
	},
}
