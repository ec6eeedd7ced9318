package catalogsync

import (
	"cmp"

	"muster/internal/consul/catalog"
)

const checkSuffix = "/kubernetes-health-check"

// A change stores an instance with its check or, if put is nil, removes it.
type change struct {
	id  string
	put *registration
}

func (c change) verb() string {
	if c.put == nil {
		return "deregister"
	}
	return "register"
}

// A registration is the body of PUT /v1/catalog/register.
type registration struct {
	Node, Address  string
	NodeMeta       map[string]string
	SkipNodeUpdate bool
	Service        *catalog.Service
	Check          *catalog.Check `json:",omitempty"`
}

// plan returns the changes that turn a node's stored instances and checks into rows.
// An instance that is not in rows is removed only if it has the sync's mark.
func plan(node string, rows map[string]row, instances []*catalog.Service, checks []*catalog.Check) (changes []change) {
	stored := map[string]*catalog.Service{}
	storedChecks := map[string]*catalog.Check{}
	for _, instance := range instances {
		stored[instance.ID] = instance
		if _, wanted := rows[instance.ID]; !wanted && instance.Meta[ownerKey] != "" {
			changes = append(changes, change{id: instance.ID})
		}
	}
	for _, check := range checks {
		storedChecks[check.CheckID] = check
	}
	for id, r := range rows {
		instance := cmp.Or(r.instance, stored[id])
		if instance == nil {
			continue
		}
		// Normalize fills in the defaults that the stored instance has. If it fails, the servers will refuse the instance too, and say why.
		invalid := instance.Normalize()
		same := invalid == nil && instance.Same(stored[id])
		put := &registration{
			Node:           node,
			Address:        "127.0.0.1",
			NodeMeta:       map[string]string{"external-source": "kubernetes"},
			SkipNodeUpdate: true,
			Service:        instance,
		}
		if r.health != (health{}) {
			put.Check = &catalog.Check{
				CheckID:   id + checkSuffix,
				Name:      "Kubernetes readiness",
				Type:      "kubernetes-readiness",
				ServiceID: id,
				Status:    r.health.status,
				Output:    r.health.output,
			}
			old := storedChecks[put.Check.CheckID]
			same = same && old != nil && old.ServiceID == id && (health{old.Status, old.Output}) == r.health
		}
		if !same {
			changes = append(changes, change{id, put})
		}
	}
	return changes
}
