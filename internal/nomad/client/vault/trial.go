package vault

import (
	"context"
	"slices"
	"time"
)

const trialRevocationTime = 2 * time.Second

// Try logs in as a task would, asks Vault which of the task's requests its policies allow, and revokes the token.
// It sends none of the requests. For each it returns nil, or the refusal with its fix.
func (c *Client) Try(ctx context.Context, role, namespace string, id Identity, requests []Request) ([]error, error) {
	s := c.NewSession(Options{Role: role, Namespace: namespace, Save: func(State) error { return nil }}, State{})
	if err := s.Login(ctx, "", id); err != nil {
		return nil, err
	}
	token := s.Token()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), trialRevocationTime)
		defer cancel()
		_ = s.Revoke(ctx, token) // a token that is left has no holder, and expires
	}()
	refusals := make([]error, len(requests))
	for i, r := range requests {
		allowed, m, err := s.allows(ctx, token, r)
		if err != nil {
			return nil, Errorf(Away, "ask Vault for the token's capabilities: %v", err)
		}
		if !allowed {
			refusals[i] = Errorf(Refused, "role %q gives the task the policies %q\nto allow: add to one of them: %s", token.Role, token.Policies, m.ruleFor(r))
		}
	}
	return refusals, nil
}

func (s *Session) allows(ctx context.Context, token Token, r Request) (allowed bool, m mount, err error) {
	c := s.as(token.Secret)
	if r.Kind != Certificate {
		m, err = findMount(ctx, c, r.Path)
		if err != nil {
			return false, m, err
		}
	}
	target := m.resolve(r)
	enough := []string{"root", "create", "update"}
	switch r.Kind {
	case Read:
		enough = []string{"root", "read"}
	case List:
		target += "/"
		enough = []string{"root", "list"}
	}
	secret, err := c.write(ctx, "sys/capabilities-self", map[string]any{"paths": []string{target}})
	if err != nil {
		return false, m, err
	}
	return slices.ContainsFunc(stringsIn(secret.Data["capabilities"]), func(has string) bool { return slices.Contains(enough, has) }), m, nil
}
