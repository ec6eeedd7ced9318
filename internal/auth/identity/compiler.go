package identity

import (
	"encoding/binary"
	"fmt"
	"sync"

	"muster/internal/acl"
	"muster/internal/lib/lru"
)

// Each of a Compiler's two caches holds about maxCompiled bytes, by these estimates.
const (
	maxCompiled = 64 << 20
	entryBytes  = 512
	ruleBytes   = 256
)

// A Compiler turns rights into authorizers. Its caches are keyed by the text of
// the rules, so they cannot go stale.
type Compiler struct {
	allowByDefault bool

	mu          sync.Mutex // held throughout, so that equal rights get the same authorizer
	serial      uint64
	parsed      *lru.Cache[RuleSource, parsedSource]
	authorizers *lru.Cache[string, *acl.Authorizer] // by the serials of their sources, which start at 1
}

type parsedSource struct {
	policy *acl.Policy
	serial uint64
}

// NewCompiler returns a compiler for one default policy.
func NewCompiler(allowByDefault bool) *Compiler {
	return &Compiler{
		allowByDefault: allowByDefault,
		parsed:         lru.New[RuleSource, parsedSource](maxCompiled),
		authorizers:    lru.New[string, *acl.Authorizer](maxCompiled),
	}
}

// Authorizer returns the authorizer that all rights with these sources share.
func (c *Compiler) Authorizer(rights Rights) (*acl.Authorizer, error) {
	if rights.Unrestricted {
		return acl.Unrestricted, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var key []byte
	parts := make([]*acl.Policy, len(rights.Sources))
	weight := entryBytes
	for i, source := range rights.Sources {
		parsed, err := c.parse(source)
		if err != nil {
			return nil, fmt.Errorf("the token's %s does not parse: %w", source.Source, err)
		}
		key = binary.AppendUvarint(key, parsed.serial)
		parts[i] = parsed.policy
		weight += ruleBytes * len(parsed.policy.Rules)
	}
	if len(parts) == 0 && rights.API != "" { // a fix is worded for a new policy of the token's API
		key = append([]byte{0}, rights.API...)
		parts = []*acl.Policy{acl.Empty(rights.API.Dialect())}
	}
	authorizer, ok := c.authorizers.Get(string(key))
	if !ok {
		authorizer = acl.Compile(c.allowByDefault, parts...)
		c.authorizers.Put(string(key), authorizer, weight)
	}
	return authorizer, nil
}

func (c *Compiler) parse(source RuleSource) (parsedSource, error) {
	if parsed, ok := c.parsed.Get(source); ok {
		return parsed, nil
	}
	policy, err := source.Parse()
	if err != nil {
		return parsedSource{}, err
	}
	c.serial++
	parsed := parsedSource{policy, c.serial}
	c.parsed.Put(source, parsed, entryBytes+len(source.Rules)+ruleBytes*len(policy.Rules))
	return parsed, nil
}

// Compile returns the authorizer for some rules under this agent's default policy.
func (s *Service) Compile(sources []RuleSource) (*acl.Authorizer, error) {
	return s.compiler.Authorizer(Rights{Sources: sources})
}
