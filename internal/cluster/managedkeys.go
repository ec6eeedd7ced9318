package cluster

import (
	"errors"
	"slices"

	"github.com/hashicorp/serf/serf"
)

// hideKeyring stops serf from answering its built-in key queries, by which any holder of one key could read the
// others or install its own. Serf has no setting for that, but looks for the keyring in its configuration each time,
// while memberlist keeps the configuration that it started with. TestAManagedPoolAnswersNoKeyQuery checks this.
func hideKeyring(c *serf.Config) {
	without := *c.MemberlistConfig
	without.Keyring = nil
	c.MemberlistConfig = &without
}

// EncryptionEnabled reports whether gossip is encrypted. Serf's own answer is wrong after hideKeyring.
func (p *Pool) EncryptionEnabled() bool { return p.settings.Keyring != nil }

// Stats returns serf's statistics.
func (p *Pool) Stats() map[string]string {
	stats := p.Serf.Stats()
	if p.EncryptionEnabled() {
		stats["encrypted"] = "true"
	}
	return stats
}

// SetKeys replaces the keyring of a pool that was opened with GossipConfig.ManagedKeys. The first key encrypts.
func (p *Pool) SetKeys(keys [][]byte) (err error) {
	ring := p.settings.Keyring
	for _, key := range keys {
		err = errors.Join(err, ring.AddKey(key))
	}
	if err := errors.Join(err, ring.UseKey(keys[0])); err != nil {
		return err
	}
	for _, key := range slices.Clone(ring.GetKeys()) {
		if !containsKey(keys, key) {
			err = errors.Join(err, ring.RemoveKey(key))
		}
	}
	return err
}

// Exclude makes the pool refuse the agents with those node IDs, and leave them out of Members. It replaces the last list.
func (p *Pool) Exclude(nodeIDs []string) {
	if p.admission.exclude(nodeIDs) {
		p.changed.Fire()
	}
}
