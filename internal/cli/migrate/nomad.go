package migrate

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/remoteacl"
)

func planNomad(m *migration, startJobs bool) ([]step, error) {
	from, err := m.source.checkNomadToken()
	if err != nil {
		return nil, err
	}
	to, err := m.target.checkNomadToken()
	if err != nil {
		return nil, err
	}
	self, err := get[struct {
		Config struct {
			Version struct{ MusterVersion string }
		}
	}](m.target, "/v1/agent/self")
	switch {
	case err != nil:
		return nil, err
	case self.Config.Version.MusterVersion == "":
		return nil, errForeignTarget
	case from != nil && to == nil:
		return nil, errOpenTarget
	}
	steps := []step{schedulerSettings(m).step(m), m.autopilot, namespaces(m).step(m), pools(m).step(m)}
	rights := &nomadACL{migration: m, caller: to}
	if from != nil {
		steps = append(steps, rights.steps()...)
	}
	type volume struct{ Namespace, ID string }
	volumes := func(kind string) step {
		return reportUncopied(m, "volume", "/v1/volumes?namespace=*&type="+kind, "register it with `muster volume register` once its node or plugin runs under Muster",
			func(v volume) string { return v.Namespace + "/" + v.ID })
	}
	jobs := &jobs{migration: m, rights: rights, start: startJobs}
	return append(steps, variables(m).step(m), jobs.kind().step(m), volumes("csi"), volumes("host")), nil
}

// checkNomadToken returns the migration's token, or nil if ACLs are off. Any but a management token gets shortened lists.
func (s *side) checkNomadToken() (*nomadToken, error) {
	self, err := (&remoteacl.Nomad{Get: s.getJSON}).Token("")
	message, refused := refusal(err)
	if self.ACLsDisabled() || refused && strings.Contains(message, "ACL support disabled") {
		return nil, nil
	}
	if err != nil {
		return nil, s.explainTokenError(err)
	}
	if !self.IsManagement() {
		return nil, fmt.Errorf("%s: a client token cannot read the other tokens, and ACLs would shorten its lists", s.needsToken())
	}
	return &self, nil
}

func namespaces(m *migration) *kind[api.Namespace] {
	return &kind[api.Namespace]{
		name:      "namespace",
		key:       func(n api.Namespace) string { return n.Name },
		list:      func(s *side) ([]api.Namespace, error) { return get[[]api.Namespace](s, "/v1/namespaces") },
		isDefault: func(_, had api.Namespace) bool { return had.Name == api.DefaultNamespace && had.ModifyIndex == 1 },
		write: func(n api.Namespace, _ *api.Namespace) error {
			return m.target.put("/v1/namespace/"+url.PathEscape(n.Name), n)
		},
	}
}

func pools(m *migration) *kind[api.NodePool] {
	return &kind[api.NodePool]{
		name: "node pool", key: func(p api.NodePool) string { return p.Name },
		list: func(s *side) ([]api.NodePool, error) {
			all, err := get[[]api.NodePool](s, "/v1/node/pools")
			for i, p := range all {
				all[i].NodeIdentityTTL = 0
				if p.NodeIdentityTTL != 0 && p.NodeIdentityTTL != 24*time.Hour && s == m.source {
					m.note("node pool %s is copied without its node_identity_ttl: Muster's nodes have no identity that expires", p.Name)
				}
			}
			return slices.DeleteFunc(all, func(p api.NodePool) bool { return p.Name == api.NodePoolAll || p.Name == api.NodePoolDefault }), err
		},
		isDefault: func(_, had api.NodePool) bool { return had.Description == "" && len(had.Meta) == 0 }, // A node's registration creates a pool like this.
		write: func(p api.NodePool, _ *api.NodePool) error {
			return m.target.put("/v1/node/pool/"+url.PathEscape(p.Name), p)
		},
	}
}

type variable struct {
	Namespace, Path string
	Items           map[string]string
	Lock            *struct{} `json:",omitempty"`
}

func (v variable) String() string { return v.Namespace + "/" + v.Path }

func (v variable) path() string {
	return (&url.URL{Path: "/v1/var/" + v.Path, RawQuery: inNamespace(v.Namespace)}).String()
}

func inNamespace(name string) string { return "namespace=" + url.QueryEscape(name) }

func variables(m *migration) *kind[variable] {
	return &kind[variable]{
		name: "variable",
		key:  variable.String,
		list: func(s *side) ([]variable, error) {
			all, err := getEach(s, "/v1/vars?namespace=*", variable.path)
			for i, v := range all {
				all[i].Lock = nil
				if v.Lock != nil && s == m.source {
					m.addFinding("lock", v.String(), notCarried, "its holder must acquire it again")
				}
			}
			return slices.DeleteFunc(all, func(v variable) bool { return len(v.Items) == 0 }), err // Such a variable is nothing but a lock.
		},
		write: func(v variable, _ *variable) error { return m.target.put(v.path(), v) },
	}
}
