package config

import (
	"cmp"
	"os"
	"slices"
	"time"

	"muster/internal/acl"
	"muster/internal/nomad/client"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/node"
)

func (b *nomadBuilder) checkIntroduction() {
	const block = "server.client_introduction."
	i := &b.nomad.Server.Introduction
	usual := node.EnforceNone
	if b.ACL.Enabled {
		usual = node.EnforceAny
	}
	mode := string(cmp.Or(i.Enforcement, usual))
	b.oneOf(block+"enforcement", &mode, string(node.EnforceAny), string(node.EnforceStrict), string(node.EnforceWarn), string(node.EnforceNone))
	i.Enforcement = node.Enforcement(mode)
	if b.Server && b.ACL.Enabled && !i.Enforcement.Refuses() && !b.TLS.Cluster.VerifyIncoming && !b.Cluster.Bind.Addr().IsLoopback() {
		b.warn(b.origin(block+"enforcement"), "%senforcement = %q lets whoever reaches the cluster port become a node, whatever ACLs say", block, mode)
	}
	if !b.isSet(block + "default_identity_ttl") {
		i.DefaultTTL = min(i.DefaultTTL, i.MaxTTL)
	}
	b.require(block+"default_identity_ttl", i.DefaultTTL >= time.Second, "must be at least 1s")
	b.require(block+"max_identity_ttl", i.MaxTTL >= i.DefaultTTL, "cannot be below default_identity_ttl")
}

// checkIntroToken comes after the client's servers and directories are known.
func (b *nomadBuilder) checkIntroToken() {
	c := &b.nomad.Client
	if !c.Enabled {
		return
	}
	if c.IntroToken != "" {
		b.valid("client.intro_token", nodeapi.CheckToken(c.IntroToken))
	} else if token := os.Getenv(client.IntroTokenVariable); token != "" {
		c.IntroToken = acl.Secret(token)
		b.valid(client.IntroTokenVariable, nodeapi.CheckToken(c.IntroToken))
	}
	remote := c.ServerLookups != nil || slices.ContainsFunc(c.Servers, isRemoteHost)
	if remote && b.ACL.Enabled && !b.nomad.TLS.RPC && c.IntroToken == "" && !nodeapi.HasCredential(c.StateDir) {
		b.notice("This node is new, and with ACLs on the servers admit it only with a certificate or an introduction token. "+
			"Run `nomad node intro create`, and give the token in %s or -client-intro-token.", client.IntroTokenVariable)
	}
}
