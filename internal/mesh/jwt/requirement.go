package jwt

import (
	"errors"
	"fmt"
	"slices"
)

const maxRequired = 32 // providers of one requirement, and claims of each

// A Requirement is met by a token of any of its providers.
type Requirement struct {
	Providers []RequiredProvider `json:",omitempty"`
}

// A RequiredProvider names a jwt-provider entry, and the claims that its token must all have.
type RequiredProvider struct {
	Name         string
	VerifyClaims []Claim `json:",omitempty"`
}

// A Claim is a string that must be at a path in a token's payload, alone or in a list.
type Claim struct {
	Path  []string
	Value string
}

// Names returns the providers' names. r may be nil.
func (r *Requirement) Names() (names []string) {
	if r == nil {
		return nil
	}
	for _, p := range r.Providers {
		names = append(names, p.Name)
	}
	return names
}

// Validate checks the requirement, which may be nil.
func (r *Requirement) Validate() error {
	if r == nil {
		return nil
	}
	if len(r.Providers) == 0 || len(r.Providers) > maxRequired {
		return fmt.Errorf("JWT needs from 1 to %d Providers", maxRequired)
	}
	for _, p := range r.Providers {
		switch {
		case p.Name == "":
			return errors.New("a provider of JWT has no Name")
		case len(p.VerifyClaims) > maxRequired:
			return fmt.Errorf("a provider of JWT has %d VerifyClaims, limit %d", len(p.VerifyClaims), maxRequired)
		case slices.ContainsFunc(p.VerifyClaims, func(c Claim) bool { return len(c.Path) == 0 || c.Value == "" }):
			return errors.New("each of VerifyClaims needs a Path and a Value")
		}
	}
	return nil
}

// Has reports whether the token makes a claim.
func (t *Token) Has(c Claim) bool {
	var at any = t.claims
	for _, name := range c.Path {
		object, _ := at.(map[string]any)
		at = object[name]
	}
	list, isList := at.([]any)
	if !isList {
		list = []any{at}
	}
	return slices.ContainsFunc(list, func(item any) bool {
		text, isText := item.(string)
		return isText && text == c.Value
	})
}
