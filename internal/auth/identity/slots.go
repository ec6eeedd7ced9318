package identity

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/google/renameio/v2/maybe"
	"github.com/hashicorp/go-hclog"

	"muster/internal/acl"
	"muster/internal/lib/wait"
)

// A Slot is a purpose for which an agent holds a token.
type Slot string

// The slots.
const (
	DefaultSlot      Slot = "default"
	AgentSlot        Slot = "agent"
	RecoverySlot     Slot = "agent_recovery"
	ReplicationSlot  Slot = "replication"
	RegistrationSlot Slot = "config_file_service_registration"
	DNSSlot          Slot = "dns"
)

// slotNames holds every name that a slot has had.
var slotNames = map[string]Slot{
	"default": DefaultSlot, "acl_token": DefaultSlot,
	"agent": AgentSlot, "acl_agent_token": AgentSlot,
	"agent_recovery": RecoverySlot, "agent_master": RecoverySlot, "acl_agent_master_token": RecoverySlot,
	"replication": ReplicationSlot, "acl_replication_token": ReplicationSlot,
	"config_file_service_registration": RegistrationSlot,
	"dns":                              DNSSlot,
}

// Slots are one agent's tokens. A token that is set through the API overrides the configured one.
type Slots struct {
	file    string // where the tokens set through the API persist, if they do
	logger  hclog.Logger
	current atomic.Pointer[map[Slot]acl.Secret] // the map is replaced, never changed
	changed wait.Signal

	mu         sync.Mutex // guards the rest, and orders writes to file
	provided   map[Slot]acl.Secret
	configured map[Slot]acl.Secret
	set        map[Slot]acl.Secret
}

// OpenSlots fills the slots from config and, with PersistTokens, from its data directory.
func OpenSlots(config Config) (*Slots, error) {
	s := &Slots{logger: config.Logger, set: map[Slot]acl.Secret{}, provided: map[Slot]acl.Secret{}}
	s.current.Store(&map[Slot]acl.Secret{})
	if config.PersistTokens && config.DataDir != "" {
		s.file = filepath.Join(config.DataDir, "acl-tokens.json") // Consul's name and format
		if err := s.load(); err != nil {
			return nil, fmt.Errorf("persisted tokens in %s: %w", s.file, err)
		}
	}
	return s, s.Reload(config.Tokens)
}

func (s *Slots) load() error {
	text, err := readText(s.file)
	if err != nil || text == nil {
		return err
	}
	var saved map[string]acl.Secret
	if err := json.Unmarshal(text, &saved); err != nil {
		return err
	}
	for name, secret := range saved {
		slot, known := slotNames[name]
		if !known {
			return fmt.Errorf("there is no slot %.64q", name)
		}
		s.set[slot] = secret
	}
	return nil
}

// Get returns the token in slot, which may be empty.
func (s *Slots) Get(slot Slot) acl.Secret { return (*s.current.Load())[slot] }

// Effective returns the token in slot or, if that is empty, the default one, with the slot that it came from.
func (s *Slots) Effective(slot Slot) (acl.Secret, Slot) {
	secrets := *s.current.Load()
	if secret := secrets[slot]; secret != "" {
		return secret, slot
	}
	return secrets[DefaultSlot], DefaultSlot
}

// Changed returns a channel that the next Set or Reload closes. Take it before reading the slots.
func (s *Slots) Changed() <-chan struct{} { return s.changed.Next() }

// Set fills or empties a slot. If that cannot be persisted, nothing changes.
func (s *Slots) Set(slot Slot, secret acl.Secret) error {
	if err := checkSecret(secret); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != "" {
		saved := map[Slot]string{}
		for other, secret := range s.set {
			saved[other] = secret.Reveal()
		}
		saved[slot] = secret.Reveal()
		text, _ := json.Marshal(saved)
		if err := maybe.WriteFile(s.file, text, 0o600); err != nil {
			return fmt.Errorf("persist the token: %w", err)
		}
	}
	s.set[slot] = secret
	s.publish()
	return nil
}

// Reload replaces the configured tokens. A configured token that has changed also replaces one
// that was set through the API, unless that is persisted and would be back after a restart.
func (s *Slots) Reload(configured map[Slot]acl.Secret) error {
	for slot, secret := range configured {
		if err := checkSecret(secret); err != nil {
			return fmt.Errorf("acl.tokens.%s: %w", slot, err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for slot, secret := range s.set {
		switch {
		case configured[slot] == s.configured[slot]:
		case s.file == "":
			delete(s.set, slot)
		case configured[slot] != "" && configured[slot] != secret:
			s.logger.Warn("a persisted token overrides the configured one", "slot", slot, "file", s.file)
		}
	}
	s.configured = maps.Clone(configured)
	s.publish()
	return nil
}

// Provide gives a slot the token from the servers of a managed cluster. It counts while the slot has no other.
func (s *Slots) Provide(slot Slot, secret acl.Secret) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.provided[slot] = secret
	s.publish()
}

func (s *Slots) publish() {
	secrets := map[Slot]acl.Secret{}
	maps.Copy(secrets, s.configured)
	maps.Copy(secrets, s.set)
	for slot, secret := range s.provided {
		secrets[slot] = cmp.Or(secrets[slot], secret)
	}
	s.current.Store(&secrets)
	s.changed.Fire()
}

func (s *Slots) origin(slot Slot) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.provided[slot] != "" && s.set[slot] == "" && s.configured[slot] == "" {
		return "cluster"
	}
	if _, set := s.set[slot]; set {
		return "API"
	}
	return "config"
}
