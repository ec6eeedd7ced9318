package nomadcmd

import (
	"fmt"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/browserlogin"
	"muster/internal/cli/command"
)

const callbackFlag = "oidc-callback-addr"

var loginCommand = &command.Command{
	Name:     "login",
	Summary:  "Get a token by signing in with a browser, or for an issuer's JWT",
	Examples: []string{"", "-method=ci -login-token=@job.jwt"},
	Reach:    command.Scheduler,
	Setup: withFlags(formats, func(f *command.Flags) action {
		method := f.String("method", "", "The auth method's `name` (default: the default method, or the only OIDC one)")
		listen := f.String(callbackFlag, "localhost:4649", "The `address` that takes an OIDC provider's callback")
		jwt := f.String("login-token", "", "The `JWT` for a method of that type, or @FILE, or - for standard input")
		return func(c *call) (err error) {
			if err := exclusive(f, "login-token", callbackFlag); err != nil {
				return err
			}
			if *method == "" {
				if *method, err = browserlogin.DefaultMethod(c.Nomad.Endpoint()); err != nil {
					return err
				}
			}
			var token *api.ACLToken
			kind := api.ACLAuthMethodTypeOIDC
			if f.Given("login-token") {
				kind = api.ACLAuthMethodTypeJWT
				token, err = logInWithJWT(c, *method, *jwt)
			} else {
				token, err = logInWithBrowser(c, *method, *listen)
			}
			return show(c, token, err, func(c *call, token *api.ACLToken) {
				c.Printf("Successfully logged in via %s and %s\n\n", kind, *method)
				describeToken(c, token)
			})
		}
	}),
}

func logInWithJWT(c *call, method, source string) (*api.ACLToken, error) {
	jwt, err := c.Document(source)
	if err != nil {
		return nil, fmt.Errorf("-login-token: %w", err)
	}
	token, _, err := c.api.ACLAuth().Login(&api.ACLLoginRequest{AuthMethodName: method, LoginToken: strings.TrimSpace(jwt)}, nil)
	return token, err
}

func logInWithBrowser(c *call, method, listen string) (token *api.ACLToken, _ error) {
	err := browserlogin.Flow{
		Listen: listen, ListenFlag: callbackFlag,
		Begin: func(l browserlogin.Login) (string, error) {
			begun, _, err := c.api.ACLAuth().GetAuthURL(&api.ACLOIDCAuthURLRequest{AuthMethodName: method, RedirectURI: l.RedirectURI, ClientNonce: l.ClientNonce}, nil)
			return value(begun).AuthURL, err
		},
		Finish: func(l browserlogin.Login) (err error) {
			token, _, err = c.api.ACLAuth().CompleteAuth(&api.ACLOIDCCompleteAuthRequest{
				AuthMethodName: method, RedirectURI: l.RedirectURI, ClientNonce: l.ClientNonce, State: l.State, Code: l.Code, Iss: l.Iss,
			}, nil)
			return err
		},
	}.Run(c.Terminal)
	if err != nil {
		return nil, err
	}
	return token, nil
}
