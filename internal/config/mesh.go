package config

import (
	"cmp"

	"muster/internal/consul/catalog"
	"muster/internal/lib/hcltree"
	"muster/internal/mesh/entry"
)

// configEntries is the config_entries block as written.
type configEntries struct{ Bootstrap []hcltree.Value }

// IntentionsAllow reports whether a connection that no intention matches is allowed.
func (c *Config) IntentionsAllow() bool {
	if c.DefaultIntentionPolicy != "" {
		return c.DefaultIntentionPolicy == "allow"
	}
	return !c.ACL.Enabled || c.ACL.DefaultPolicy == "allow"
}

func (b *builder) checkMesh() {
	b.require("connect.ca_provider", cmp.Or(b.Connect.CAProvider, "consul") == "consul", "must be consul: Muster has the built-in CA only")
	ca := &b.Connect.CAConfig
	b.require("connect.ca_config.cluster_id", ca.ClusterID == "" || catalog.IsUUID(ca.ClusterID), "must be a UUID")
	b.require("connect.ca_config.root_cert", ca.RootCert == "" || ca.PrivateKey != "", "needs private_key")
	if err := ca.Normalize(); err != nil {
		var at origin
		for _, key := range []string{"leaf_cert_ttl", "root_cert_ttl", "csr_max_per_second", "private_key_type", "private_key_bits", "private_key", "root_cert"} {
			at = cmp.Or(at, b.origin("connect.ca_config."+key))
		}
		b.fail(at, "connect.ca_config is not valid: %v", err)
	}
	if b.DefaultIntentionPolicy != "" {
		b.oneOf("default_intention_policy", &b.DefaultIntentionPolicy, "allow", "deny")
	}
	b.decodeEntries()
}

func (b *builder) decodeEntries() {
	const key = "config_entries.bootstrap"
	seen := map[[2]string]bool{}
	for i := range b.Entries.Bootstrap {
		at := b.origins[key][i]
		if tree := b.Entries.Bootstrap[i]; tree.Kind != hcltree.Object {
			b.fail(at, "%s: expected a block, found %s", key, tree.Kind)
			continue
		}
		e, warnings, err := entry.Decode(&b.Entries.Bootstrap[i])
		b.report(at.source, err)
		if err != nil {
			continue
		}
		for _, warning := range warnings {
			b.warn(at, "%s", warning)
		}
		name := [2]string{string(e.Kind), e.Name}
		if seen[name] {
			b.fail(at, "%s has %s %q twice", key, e.Kind, e.Name)
		}
		seen[name] = true
		b.BootstrapEntries = append(b.BootstrapEntries, e)
	}
	for _, conflict := range entry.Conflicts(b.BootstrapEntries) {
		b.warn(b.origin(key), "%s has an entry that will not work unless stored entries mend it: %v", key, conflict)
	}
	if len(seen) > 0 && !b.Server {
		b.warn(b.origin(key), "%s is ignored: only servers write it", key)
	}
}
