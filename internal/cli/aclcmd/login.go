package aclcmd

import (
	"errors"
	"os"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

// Login is the login command.
var Login = &command.Command{
	Name:     "login",
	Summary:  "Trade an issuer's JWT for a token",
	Examples: []string{"-method=ci -bearer-token-file=job.jwt -token-sink-file=consul.token"},
	Reach:    command.Cluster,
	Setup: func(f *command.Flags) command.Action {
		method := f.String("method", "", "The auth method's `name`")
		bearer := f.String("bearer-token-file", "", "The `file` that holds the JWT")
		sink := f.String("token-sink-file", "", "The `file` to write the token's secret to, which only its owner can read")
		meta := f.Map("meta", "A `key=value` for the token's description")
		return func(c *command.Call) error {
			if *method == "" || *bearer == "" || *sink == "" {
				return errors.New("-method, -bearer-token-file and -token-sink-file are required")
			}
			jwt, err := c.Document("@" + *bearer)
			if err != nil {
				return err
			}
			// The file is opened first, so that no token is made that cannot be kept.
			return command.WriteFile(*sink, func(file *os.File) error {
				token, _, err := c.API.ACL().Login(&api.ACLLoginParams{AuthMethod: *method, BearerToken: jwt, Meta: meta}, nil)
				if err != nil {
					return command.Failf("Error logging in: %v", err)
				}
				_, err = file.WriteString(token.SecretID)
				return err
			})
		}
	},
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
