package migrate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"muster/internal/acl"
	"muster/internal/api/client"
	"muster/internal/mesh/entry"
	"muster/internal/mesh/gateway"
)

// These are all of Consul's kinds of config entry but service-intentions, in the order of writing. No route lists the kinds.
var (
	settingKinds = strings.Fields(`proxy-defaults mesh service-defaults jwt-provider`)
	trafficKinds = strings.Fields(`service-resolver service-splitter service-router inline-certificate file-system-certificate
		http-route tcp-route api-gateway ingress-gateway terminating-gateway exported-services sameness-group control-plane-request-limit`)
)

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

func entryKey(kind entry.Kind, name string) string { return string(kind) + "/" + name }

func (e configEntry) kind() entry.Kind { return entry.Kind(fmt.Sprint(e["Kind"])) }

func (e configEntry) key() string {
	return entryKey(e.kind(), fmt.Sprint(cmp.Or(e["Name"], e["Kind"])))
}

func (e configEntry) text() []byte {
	text, _ := json.Marshal(e) // it was decoded from JSON
	return text
}

func (e configEntry) parsed() (*entry.Entry, error) {
	parsed, _, err := entry.Parse(e.text())
	return parsed, err
}

// textObstacle is errorObstacle for a text of the migration's own, whose line says nothing.
func textObstacle(err error) string { return strings.TrimPrefix(errorObstacle(err), "line 1: ") }

func (m *mesh) entries(kinds []string) *kind[configEntry] {
	return &kind[configEntry]{
		name:     "config entry",
		key:      configEntry.key,
		list:     func(s *side) ([]configEntry, error) { return m.listEntries(s, kinds) },
		obstacle: m.entryObstacle,
		compare:  compareEntries,
		write:    func(e configEntry, _ *configEntry) error { return m.target.put("/v1/config", e) },
	}
}

func (m *mesh) listEntries(s *side, kinds []string) (all []configEntry, _ error) {
	byKey := m.had
	if s == m.source {
		byKey = m.wanted
	}
	maps.DeleteFunc(byKey, func(_ string, e configEntry) bool { return slices.Contains(kinds, string(e.kind())) })
	for _, kind := range kinds {
		some, err := listKind[configEntry](s, kind)
		if err != nil {
			return nil, err
		}
		for _, e := range some {
			delete(e, "Status") // Each cluster works it out for itself.
			byKey[e.key()] = e
		}
		all = append(all, some...)
	}
	if s == m.source {
		return all, s.fillHiddenKeys(all)
	}
	return all, nil
}

func (e configEntry) hidesKey() bool {
	return e.kind() == entry.InlineCertificate && e["PrivateKey"] == acl.Hidden
}

// fillHiddenKeys completes the certificates that an API gateway uses. Muster gives their keys only to a token that may be the gateway.
func (s *side) fillHiddenKeys(all []configEntry) error {
	if !slices.ContainsFunc(all, configEntry.hidesKey) {
		return nil
	}
	keys := map[string]string{} // by certificate
	for _, e := range all {
		if e.kind() != entry.APIGateway {
			continue
		}
		config, err := get[gateway.Config](s, gateway.ConfigPath+string(entry.APIGateway)+"/"+url.PathEscape(fmt.Sprint(e["Name"])))
		if err != nil && !notFound(err) && client.Status(err) != http.StatusForbidden {
			return err
		}
		for _, l := range config.Listeners {
			for _, pair := range cmp.Or(l.TLS, new(gateway.TLS)).Pairs {
				keys[pair.Certificate] = pair.PrivateKey
			}
		}
	}
	for _, e := range all {
		if key, known := keys[fmt.Sprint(e["Certificate"])]; known && e.hidesKey() {
			e["PrivateKey"] = key
		}
	}
	return nil
}

func compareEntries(want, had configEntry) string {
	if want.kind() == entry.InlineCertificate { // Muster hides the key, but only one key fits a certificate.
		public := func(e configEntry) configEntry {
			return configEntry{"Certificate": e["Certificate"], "Meta": e["Meta"]}
		}
		return differing(public(want), public(had))
	}
	a, _ := want.parsed()
	b, _ := had.parsed()
	return differing(a, b)
}

func (m *mesh) entryObstacle(e configEntry) string {
	if e.hidesKey() {
		if had := m.had[e.key()]; had != nil && compareEntries(e, had) == "" {
			return ""
		}
		return "the source hides its PrivateKey: write the entry to the target from your own copy"
	}
	parsed, err := e.parsed()
	if err != nil || parsed.Kind != entry.APIGateway {
		return textObstacle(err)
	}
	for _, key := range slices.Sorted(maps.Keys(m.wanted)) {
		if route := m.wanted[key]; route.kind() == entry.HTTPRoute && asksForJWT(route, parsed.Name) {
			return fmt.Sprintf("its %s has a JWT filter, which Muster lacks, and another route could let those requests in without a token", key)
		}
	}
	return ""
}

// asksForJWT reports whether an http-route of the gateway with that name has a JWT filter.
func asksForJWT(e configEntry, name string) bool {
	type parent struct{ Name string }
	type filtered struct {
		Filters struct {
			JWT struct{ Providers []json.RawMessage }
		}
	}
	var route struct {
		Parents []parent
		Rules   []struct {
			filtered
			Services []filtered
		}
	}
	_ = json.Unmarshal(e.text(), &route) // The source has checked its form.
	if !slices.Contains(route.Parents, parent{name}) {
		return false
	}
	for _, rule := range route.Rules {
		if slices.ContainsFunc(append(rule.Services, rule.filtered), func(f filtered) bool { return len(f.Filters.JWT.Providers) > 0 }) {
			return true
		}
	}
	return false
}
