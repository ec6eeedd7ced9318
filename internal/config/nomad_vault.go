package config

import (
	"math"
	"strings"
	"unicode"

	"muster/internal/nomad/client/vault"
	"muster/internal/nomad/server/keys"
)

// Vault is Nomad's vault block.
type Vault struct {
	vault.Settings
	// The servers give this to jobs and sign it, so it is their block that counts.
	DefaultIdentity keys.VaultIdentity `key:"default_identity"`
	// locates says that the agent has been given an address, or that its own tasks use the default one.
	locates bool
}

// ForPlans returns the settings with which a server tries a job's logins. Nomad's servers enable Vault without an address, and such a server tries none.
func (v Vault) ForPlans() vault.Settings {
	s := v.Settings
	s.Enabled = s.Enabled && v.locates && s.CheckAddress() == nil
	return s
}

func (b *nomadBuilder) checkVault() {
	v := &b.nomad.Vault
	v.locates = v.Address != "" && b.isSet("vault.address") || b.nomad.Client.Enabled
	// Nomad takes an empty value for one that is not set.
	if v.Address == "" {
		v.Address = vault.DefaultSettings.Address
	}
	if v.AuthPath = strings.Trim(v.AuthPath, "/"); v.AuthPath == "" {
		v.AuthPath = vault.DefaultSettings.AuthPath
	}
	b.checkVaultIdentity(v.DefaultIdentity)
	retry := b.nomad.Client.Template.VaultRetry
	b.within("client.template.vault_retry.attempts", retry.Attempts, 0, math.MaxInt32)
	b.require("client.template.vault_retry.backoff", retry.MaxBackoff == 0 || retry.Backoff <= retry.MaxBackoff, "cannot be above max_backoff")
	if v.Role != "" {
		b.warn(b.origin("vault.create_from_role"), "vault.create_from_role names no token role any more: it is the role of the JWT auth method "+
			"for the tasks that name none. Remove it to use the method's default_role")
	}
	switch {
	case v.Enabled && b.nomad.Client.Enabled:
		b.checkVaultClient(v.Settings)
	case b.nomad.Client.Enabled && b.isSet("vault.address") && !b.isSet("vault.enabled"):
		b.warn(b.origin("vault.address"), "vault.address is ignored: vault.enabled is not set")
	}
	b.Scheduler.Vault = *v
	if v.CheckAddress() != nil { // it is not used, and may hold a password that the API would show
		b.Scheduler.Vault.Address = ""
	}
}

// checkVaultClient checks what only a client uses. A server may share the file without having the certificates.
func (b *nomadBuilder) checkVaultClient(s vault.Settings) {
	b.valid("vault.address", s.CheckAddress())
	b.require("vault.namespace", !strings.ContainsFunc(s.Namespace, unicode.IsControl), "may not hold a control character")
	rootsKey := "vault.ca_path"
	if s.CAFile != "" {
		rootsKey = "vault.ca_file"
	}
	if s.CAFile != "" && s.CAPath != "" {
		b.warn(b.origin("vault.ca_path"), "vault.ca_path is ignored: vault.ca_file is set too")
	}
	_, err := s.Roots()
	b.valid(rootsKey, err)
	b.require("vault.key_file", s.KeyFile == "" || s.CertFile != "", "needs vault.cert_file")
	b.require("vault.cert_file", s.CertFile == "" || s.KeyFile != "", "needs vault.key_file")
	if s.KeyFile != "" {
		_, err = s.Certificate()
		b.valid("vault.cert_file", err)
	}
}

func (b *nomadBuilder) checkVaultIdentity(id keys.VaultIdentity) {
	const block = "vault.default_identity."
	for _, audience := range id.Audience {
		b.require(block+"aud", audience != "", "may not hold an empty name")
	}
	b.require(block+"filepath", id.Filepath == "" || id.File, "needs file = true")
	b.valid(block+"extra_claims", id.CheckExtraClaims())
}
