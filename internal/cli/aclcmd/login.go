package aclcmd

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/browserlogin"
	"muster/internal/cli/command"
)

const callbackFlag = "oidc-callback-listen-addr"

// Login is the login command.
var Login = &command.Command{
	Name:     "login",
	Summary:  "Get a token by signing in with a browser, or for an issuer's JWT",
	Help:     "The token works on both APIs. Its secret goes to -token-sink-file, or else to standard output.",
	Examples: []string{"", "-method=sso -token-sink-file=muster.token", "-method=ci -bearer-token-file=job.jwt -token-sink-file=consul.token"},
	Reach:    command.Cluster,
	Setup: func(f *command.Flags) command.Action {
		var l loginOptions
		f.StringVar(&l.method, "method", "", "The auth method's `name` (default: the default method, or the only one of type oidc)")
		f.StringVar(&l.kind, "type", "", "The auth method's `type`: oidc, jwt or kubernetes (default: oidc, unless there is a bearer token)")
		f.StringVar(&l.bearerFile, "bearer-token-file", "", "The `file` that holds the JWT")
		f.StringVar(&l.listen, callbackFlag, "localhost:8550", "The `address` that takes an OIDC provider's callback")
		sink := f.String("token-sink-file", "", "The `file` to write the token's secret to, which only its owner can read")
		l.meta = f.Map("meta", "A `key=value` for the token's description")
		return func(c *command.Call) error {
			if err := l.check(f); err != nil {
				return err
			}
			if *sink == "" {
				secret, err := l.logIn(c)
				if err == nil {
					c.Printf("%s\n", secret)
				}
				return err
			}
			// The file is opened first, so that no token is made that cannot be kept.
			return command.WriteFile(*sink, func(file *os.File) error {
				secret, err := l.logIn(c)
				if err == nil {
					_, err = file.WriteString(secret)
				}
				return err
			})
		}
	},
}

type loginOptions struct {
	method, kind       string
	bearerFile, listen string
	meta               map[string]string
}

func (l *loginOptions) check(f *command.Flags) error {
	switch {
	case !slices.Contains([]string{"", "oidc", "jwt", "kubernetes"}, l.kind):
		return fmt.Errorf("-type: Muster lacks %.32q; oidc, jwt and kubernetes work", l.kind)
	case l.bearerFile != "" && (l.kind == "oidc" || f.Given(callbackFlag)):
		return errors.New("an OIDC login takes no -bearer-token-file")
	case l.bearerFile == "" && (l.kind != "" && l.kind != "oidc" || f.Given("bearer-token-file")):
		return errors.New("-bearer-token-file must name a file")
	}
	return nil
}

// logIn returns the new token's secret.
func (l *loginOptions) logIn(c *command.Call) (string, error) {
	if l.method == "" {
		agent, err := c.Endpoint(false)
		if err != nil {
			return "", err
		}
		if l.method, err = browserlogin.DefaultMethod(agent); err != nil {
			return "", err
		}
	}
	logIn := l.withBrowser
	if l.bearerFile != "" {
		logIn = l.withJWT
	}
	token, err := logIn(c)
	if err != nil {
		return "", command.Failf("Error logging in: %v", err)
	}
	return token.SecretID, nil
}

func (l *loginOptions) withJWT(c *command.Call) (*api.ACLToken, error) {
	jwt, err := c.Document("@" + l.bearerFile)
	if err != nil {
		return nil, err
	}
	token, _, err := c.API.ACL().Login(&api.ACLLoginParams{AuthMethod: l.method, BearerToken: jwt, Meta: l.meta}, nil)
	return token, err
}

func (l *loginOptions) withBrowser(c *command.Call) (token *api.ACLToken, _ error) {
	err := browserlogin.Flow{
		Listen: l.listen, ListenFlag: callbackFlag,
		Begin: func(b browserlogin.Login) (string, error) {
			authURL, _, err := c.API.ACL().OIDCAuthURL(&api.ACLOIDCAuthURLParams{AuthMethod: l.method, RedirectURI: b.RedirectURI, ClientNonce: b.ClientNonce, Meta: l.meta}, nil)
			return authURL, err
		},
		Finish: func(b browserlogin.Login) (err error) {
			token, _, err = c.API.ACL().OIDCCallback(&api.ACLOIDCCallbackParams{AuthMethod: l.method, State: b.State, Code: b.Code, ClientNonce: b.ClientNonce}, nil)
			return err
		},
	}.Run(c.Terminal)
	if err != nil {
		return nil, err
	}
	if token.ExpirationTime != nil {
		c.Warnf("Logged in through %s, until %s.", l.method, token.ExpirationTime.Local().Format(time.RFC3339))
	}
	return token, nil
}

// Logout is the logout command.
var Logout = &command.Command{
	Name:     "logout",
	Summary:  "Delete a token that login made",
	Examples: []string{"-token-file=consul.token"},
	Reach:    command.Cluster,
	Setup: command.NoFlags(func(c *command.Call) error {
		if _, err := c.API.ACL().Logout(nil); err != nil {
			return command.Failf("Error destroying token: %v", err)
		}
		return nil
	}),
}
