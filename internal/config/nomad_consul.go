package config

import (
	"cmp"
	"time"

	"muster/internal/acl"
	"muster/internal/auth/identity"
)

// SchedulerConsul is Nomad's consul block. What is empty comes from the CONSUL_* variables.
type SchedulerConsul struct {
	Address     string
	Token, Auth acl.Secret
	SSL         bool
	VerifySSL   bool   `key:"verify_ssl"`
	CAFile      string `key:"ca_file"`
	CertFile    string `key:"cert_file"`
	KeyFile     string `key:"key_file"`

	ServiceAuthMethod string `key:"service_auth_method"`
	TaskAuthMethod    string `key:"task_auth_method"`
	// The servers sign these two. One without an audience is not given.
	ServiceIdentity ConsulIdentity `key:"service_identity"`
	TaskIdentity    ConsulIdentity `key:"task_identity"`
}

// A ConsulIdentity is what a workload shows to Consul's auth method.
type ConsulIdentity struct {
	Audience []string `key:"aud"`
	TTL      time.Duration
}

func (b *nomadBuilder) checkConsul() {
	c := &b.nomad.Consul
	for key, id := range map[string]*ConsulIdentity{"service_identity": &c.ServiceIdentity, "task_identity": &c.TaskIdentity} {
		if id.Audience == nil && b.beside {
			id.Audience = []string{identity.WorkloadAudience}
		}
		b.require("consul."+key+".ttl", id.TTL == 0 || id.TTL > 0 && id.Audience != nil, "must be above zero, and needs aud")
		id.TTL = cmp.Or(id.TTL, time.Hour)
	}
	b.require("consul.cert_file", (c.CertFile == "") == (c.KeyFile == ""), "and consul.key_file go together")
	for _, key := range []string{"address", "auth", "ssl", "verify_ssl", "ca_file", "cert_file", "key_file"} {
		if key = "consul." + key; b.beside && b.isSet(key) {
			b.warn(b.origin(key), "%s is ignored: the scheduler uses this agent's own Consul half", key)
		}
	}
	b.Scheduler.Consul = *c
}
