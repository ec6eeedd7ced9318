package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/intention"
)

// A connection is an intention as the migration compares and writes it.
type connection struct {
	ID string `json:",omitempty"`
	intention.Draft
	place string // names the peer, partition or namespace of a source or destination that has one
}

func (c connection) String() string { return c.SourceName + " => " + c.DestinationName + c.place }

func intentions(m *migration) *kind[connection] {
	return &kind[connection]{
		name: "intention",
		key:  connection.String,
		list: m.listIntentions,
		obstacle: func(c connection) string {
			if c.place != "" {
				return "Muster has no peers, partitions, namespaces or sameness groups"
			}
			return errorObstacle(c.Check())
		},
		compare: func(want, had connection) string { return differing(want.Draft, had.Draft) },
		write: func(c connection, had *connection) error {
			if had == nil && c.ID != "" {
				return m.target.put("/v1/muster/import/intention/"+url.PathEscape(c.ID), c.Draft)
			}
			return m.target.put("/v1/connect/intentions/exact?"+url.Values{"source": {c.SourceName}, "destination": {c.DestinationName}}.Encode(), c.Draft)
		},
	}
}

// listIntentions puts the denies first, so that an interrupted run allows nothing that the source denies.
func (m *migration) listIntentions(s *side) (all []connection, _ error) {
	listed, err := get[[]api.Intention](s, "/v1/connect/intentions")
	if meshOff(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	wholes, err := listKind[api.ServiceIntentionsConfigEntry](s, api.ServiceIntentions)
	needsJWT := map[string]bool{}
	for _, whole := range wholes {
		needsJWT[whole.Name] = whole.JWT != nil
		if len(whole.Meta) > 0 && s == m.source {
			m.addFinding("entry metadata", api.ServiceIntentions+"/"+whole.Name, notCarried, "intentions are copied one by one, without their entry's Meta")
		}
	}
	for _, in := range listed {
		c := connection{
			ID: in.ID,
			Draft: intention.Draft{
				SourceName:      in.SourceName,
				DestinationName: in.DestinationName,
				Description:     in.Description,
				Action:          entry.Action(in.Action),
				Meta:            in.Meta,
			},
		}
		for _, scope := range []string{in.SourcePeer, in.SourceSamenessGroup, in.SourcePartition, in.SourceNS, in.DestinationPartition, in.DestinationNS} {
			if scope != "" && scope != "default" {
				c.place += " in " + scope
			}
		}
		if len(in.Permissions) > 0 || needsJWT[in.DestinationName] && c.Action == entry.Allow {
			c.Action = entry.Deny // If the intention were left out, a wider allow could apply.
			m.addFinding("HTTP rule", c.String(), notCarried, "Muster decides on connections, not requests, so the intention is carried as a deny")
		}
		all = append(all, c)
	}
	slices.SortStableFunc(all, func(a, b connection) int { return cmp.Compare(b.Action, a.Action) })
	return all, err
}

func meshOff(err error) bool {
	return client.Status(err) != 0 && strings.Contains(err.Error(), "Connect must be enabled")
}

// entryKinds are all of Consul's kinds of config entry but service-intentions. No route lists the kinds.
var entryKinds = strings.Fields(`proxy-defaults mesh service-defaults service-resolver service-splitter service-router
	ingress-gateway terminating-gateway api-gateway http-route tcp-route inline-certificate file-system-certificate
	exported-services sameness-group jwt-provider control-plane-request-limit`)

// listKind gives no entries of a kind that the server does not know, which an old Consul answers with 500.
func listKind[T any](s *side, kind string) ([]T, error) {
	all, err := get[[]T](s, "/v1/config/"+kind)
	if _, lacked := refusal(err); lacked || client.Status(err) != 0 && strings.Contains(err.Error(), "invalid config entry kind") {
		return nil, nil
	}
	return all, err
}

// A configEntry stays untyped, so that a field which Muster lacks reaches the parser that refuses it.
type configEntry map[string]any

func (e configEntry) parsed() (*entry.Entry, error) {
	text, _ := json.Marshal(e) // it was decoded from JSON
	parsed, _, err := entry.Parse(text)
	return parsed, err
}

func entries(m *migration) *kind[configEntry] {
	return &kind[configEntry]{
		name: "config entry",
		key:  func(e configEntry) string { return fmt.Sprint(e["Kind"], "/", cmp.Or(e["Name"], e["Kind"])) },
		list: func(s *side) (all []configEntry, _ error) {
			for _, kind := range entryKinds {
				some, err := listKind[configEntry](s, kind)
				all = append(all, some...)
				if err != nil {
					return nil, err
				}
			}
			return all, nil
		},
		obstacle: func(e configEntry) string {
			_, err := e.parsed()
			return strings.TrimPrefix(errorObstacle(err), "line 1: ")
		},
		compare: func(want, had configEntry) string {
			a, _ := want.parsed()
			b, _ := had.parsed()
			return differing(a, b)
		},
		write: func(e configEntry, _ *configEntry) error { return m.target.put("/v1/config", e) },
	}
}
