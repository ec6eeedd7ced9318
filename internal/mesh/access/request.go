package access

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"muster/internal/mesh/jwt"
	"muster/internal/mesh/match"
)

// A Policy is a compiled copy of the intentions.
type Policy struct {
	Intentions
	matchers  [][]*match.Matcher // by rule and permission
	verifiers map[string]*jwt.Verifier
}

// Compile readies intentions for requests. It keeps the keys that last, which may be nil, has fetched for providers that have not changed.
func Compile(alive context.Context, in Intentions, last *Policy) (*Policy, error) {
	p := &Policy{Intentions: in, matchers: make([][]*match.Matcher, len(in.Rules)), verifiers: map[string]*jwt.Verifier{}}
	for i, rule := range in.Rules {
		for _, permission := range rule.Permissions {
			m, err := permission.Compile()
			if err != nil {
				return nil, fmt.Errorf("intention %s: %w", rule.Name, err)
			}
			p.matchers[i] = append(p.matchers[i], m)
		}
	}
	for name, provider := range in.Providers {
		if err := provider.Validate(); err != nil {
			return nil, fmt.Errorf("jwt-provider %q: %w", name, err)
		}
		if last != nil && reflect.DeepEqual(last.Providers[name], provider) {
			p.verifiers[name] = last.verifiers[name]
		} else {
			p.verifiers[name] = jwt.NewVerifier(alive, provider)
		}
	}
	return p, nil
}

// A Request is one that a verified source has sent.
type Request struct {
	TrustDomain, Source string
	match.Request
	// KeepSlashes says that the service never reads an escaped slash as a slash.
	KeepSlashes bool

	tokens map[string]checkedToken // by provider
}

type checkedToken struct {
	token *jwt.Token
	err   error
}

// A Verdict is the outcome for a request. The zero Verdict denies.
type Verdict struct {
	Allowed   bool
	Intention string // empty if no intention matched
	Cause     Cause
	Because   string
	Reading   string // of the path, if it was not the plain one that was refused
}

// DecideRequest decides a request. Its errors are match.ErrAmbiguous and jwt.ErrNoKeys.
// If it is asked about r again, as after a change of the intentions, it goes by the tokens that it verified the first time.
func (p *Policy) DecideRequest(ctx context.Context, r *Request) (Verdict, error) {
	if !strings.EqualFold(r.TrustDomain, p.TrustDomain) {
		return Verdict{Because: "the source's certificate is of another trust domain"}, nil
	}
	i := p.find(r.Source)
	switch {
	case i < 0 && !p.AllowByDefault:
		return Verdict{Because: "no intention matches, and the default is deny"}, nil
	case i < 0:
		return p.allowWithToken(ctx, r, "")
	case p.Rules[i].Allow:
		return p.allowWithToken(ctx, r, p.Rules[i].Name)
	case len(p.Rules[i].Permissions) == 0:
		return Verdict{Intention: p.Rules[i].Name, Because: "a deny has the highest precedence of the intentions that match"}, nil
	}
	readings, err := match.Readings(r.Path, r.KeepSlashes)
	if err != nil {
		return Verdict{}, err
	}
	for n, path := range readings {
		verdict, err := p.decideReading(ctx, r, i, path)
		if !verdict.Allowed && n > 0 {
			verdict.Reading = path
			verdict.Because += fmt.Sprintf("; a service may read the path as %.200s", path)
		}
		if !verdict.Allowed {
			return verdict, err
		}
	}
	return Verdict{Allowed: true}, nil
}

// decideReading goes through the permissions of a rule with one reading of the path.
func (p *Policy) decideReading(ctx context.Context, r *Request, rule int, path string) (Verdict, error) {
	intention := p.Rules[rule].Name
	reading := r.Request
	reading.Path = path
	var unmet *Verdict // the first allow that lacked only its token
	for n, permission := range p.Rules[rule].Permissions {
		if !p.matchers[rule][n].Matches(&reading) {
			continue
		}
		lack := p.checkToken(ctx, r, permission.JWT)
		switch {
		case errors.Is(lack, jwt.ErrNoKeys):
			return Verdict{}, lack
		case lack != nil && permission.Action == Allow && unmet == nil:
			unmet = &Verdict{Intention: intention, Cause: ByToken, Because: fmt.Sprintf("permission %d needs a JWT: %v", n+1, lack)}
		case lack != nil:
		case permission.Action == Deny && unmet != nil:
			return *unmet, nil
		case permission.Action == Deny:
			return Verdict{Intention: intention, Cause: ByPermission, Because: fmt.Sprintf("permission %d is the first that matches: %s", n+1, permission)}, nil
		case permission.JWT != nil:
			return Verdict{Allowed: true}, nil
		default:
			return p.allowWithToken(ctx, r, intention)
		}
	}
	switch {
	case unmet != nil:
		return *unmet, nil
	case p.AllowByDefault:
		return p.allowWithToken(ctx, r, intention)
	}
	return Verdict{Intention: intention, Cause: NoPermission, Because: "none of the intention's permissions matches, and the default is deny"}, nil
}

func (p Permission) String() string {
	text, _ := json.Marshal(p) // it came from JSON
	return string(text)
}

// allowWithToken allows a request that meets the requirement of the whole entry.
func (p *Policy) allowWithToken(ctx context.Context, r *Request, intention string) (Verdict, error) {
	lack := p.checkToken(ctx, r, p.JWT)
	switch {
	case errors.Is(lack, jwt.ErrNoKeys):
		return Verdict{}, lack
	case lack != nil:
		return Verdict{Intention: intention, Cause: ByToken, Because: fmt.Sprintf("the service's intentions need a JWT: %v", lack)}, nil
	}
	return Verdict{Allowed: true}, nil
}

// checkToken returns nil if r meets the requirement, or there is none.
func (p *Policy) checkToken(ctx context.Context, r *Request, requirement *jwt.Requirement) (lack error) {
	if requirement == nil {
		return nil
	}
	lack = errors.New("no provider is named")
	for n, provider := range requirement.Providers {
		err := p.checkProvider(ctx, r, provider)
		if err == nil {
			return nil
		}
		if n == 0 || errors.Is(err, jwt.ErrNoKeys) {
			lack = fmt.Errorf("provider %q: %w", provider.Name, err)
		}
	}
	return lack
}

func (p *Policy) checkProvider(ctx context.Context, r *Request, provider jwt.RequiredProvider) error {
	verifier := p.verifiers[provider.Name]
	if verifier == nil {
		return errors.New("there is no such jwt-provider entry")
	}
	checked, known := r.tokens[provider.Name]
	if !known {
		checked.token, checked.err = verifier.Verify(ctx, &r.Request)
		if r.tokens == nil {
			r.tokens = map[string]checkedToken{}
		}
		r.tokens[provider.Name] = checked
	}
	if checked.err != nil {
		return checked.err
	}
	if i := slices.IndexFunc(provider.VerifyClaims, func(c jwt.Claim) bool { return !checked.token.Has(c) }); i >= 0 {
		return fmt.Errorf("the token lacks the claim %s = %q", strings.Join(provider.VerifyClaims[i].Path, "."), provider.VerifyClaims[i].Value)
	}
	return nil
}

// Forward returns the headers that the service is to get for an allowed request. It does not modify r.
func (p *Policy) Forward(r *Request) http.Header {
	if len(p.verifiers) == 0 {
		return r.Header
	}
	header := r.Header.Clone()
	for _, verifier := range p.verifiers {
		verifier.DropForged(header)
	}
	for name, checked := range r.tokens {
		if checked.err == nil {
			p.verifiers[name].Forward(header, checked.token)
		}
	}
	return header
}
