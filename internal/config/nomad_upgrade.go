package config

import (
	"muster/internal/cluster"
	"muster/internal/store"
)

// noteUpgrade tells a server whose data is of the first format what changes for its cluster, though not for its configuration.
func (b *nomadBuilder) noteUpgrade() {
	if format, found := cluster.FormatIn(b.DataDir); !found || format > store.Level1 || !b.Server {
		return
	}
	if b.LoopbackOnly {
		b.notice("If this server has a live node on another machine, it will stop after this upgrade, so as not to mark that down. Set bind_addr first.")
	}
	if !b.ACL.Enabled {
		return
	}
	if !b.TLS.Cluster.VerifyIncoming && b.nomad.Server.Introduction.Enforcement.Refuses() {
		b.notice("After this upgrade a new `nomad agent` client needs an introduction token, from `nomad node intro create`. Registered nodes carry on.")
	}
	if b.besideConsul {
		b.notice("After this upgrade a job gets no Consul right that its submitter lacks. Once the servers are upgraded, give the tokens that submit jobs service:write on their services, " +
			"and key:read on what their templates read. Stored jobs go on as they are.")
	}
}
