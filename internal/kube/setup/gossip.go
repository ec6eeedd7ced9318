package setup

import (
	"context"
	"crypto/rand"
	"encoding/base64"
)

func (p *pass) makeGossipKey(ctx context.Context) error {
	s, err := p.load(ctx, p.GossipKey.Name)
	if err != nil || s.text(p.GossipKey.Key) != "" {
		return err
	}
	key := make([]byte, 32)
	rand.Read(key)
	return p.store(ctx, &s, "a new gossip key", map[string][]byte{p.GossipKey.Key: base64.StdEncoding.AppendEncode(nil, key)})
}

// followKeyring keeps the Secret at the key that the cluster uses. Servers prefer the keyring on their
// disks, so after a rotation or the loss of the Secret, only the next new server would notice a difference.
func (p *pass) followKeyring(ctx context.Context) error {
	s, err := p.load(ctx, p.GossipKey.Name)
	if err != nil {
		return err
	}
	pools, err := p.servers.Operator().KeyringList(p.read(ctx))
	if err != nil { // One member that does not answer is enough to cause an error.
		p.report.Warnf("Warning: Secret %s was not compared with the keyring: %v", p.GossipKey.Name, err)
	}
	for _, pool := range pools {
		for key, members := range pool.PrimaryKeys {
			if !pool.WAN && members == pool.NumNodes && key != s.text(p.GossipKey.Key) {
				return p.store(ctx, &s, "the gossip key in use", map[string][]byte{p.GossipKey.Key: []byte(key)})
			}
		}
	}
	return nil
}
