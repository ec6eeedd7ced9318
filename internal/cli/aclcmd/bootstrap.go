package aclcmd

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
)

var bootstrapCommand = &command.Command{
	Name:    "bootstrap",
	Args:    "[FILE]",
	Summary: "Create the first management token",
	Help: `Works once per cluster. FILE, or - for standard input, holds a UUID to use as
the token's secret. If the token has been lost, see "acl recover".`,
	Examples: []string{"", "management.token"},
	Reach:    command.Cluster,
	Setup: func(f *command.Flags) command.Action {
		out := output{json: f.Format()}
		return func(c *command.Call) error {
			source := c.Arg(0)
			if source != "" && source != "-" {
				source = "@" + source
			}
			secret, err := readSecret(c, source)
			if errors.Is(err, fs.ErrNotExist) { // the argument is not repeated, since it may be the secret
				return errors.New("FILE does not exist: it must be a file that holds the secret, or -")
			}
			if err != nil {
				return err
			}
			token, _, err := c.API.ACL().BootstrapWithToken(secret)
			if err != nil {
				return command.Failf("Failed ACL bootstrapping: %v", err)
			}
			return printOne(c, out, token, showToken)
		}
	},
}

var recoverCommand = &command.Command{
	Name:    "recover",
	Summary: "Make a new management token when the old one is lost",
	Help: `Run it on the leader's machine, as the agent's user or as root: writing to the
leader's data directory is the proof of authority. It needs no token.`,
	Examples: []string{"-data-dir=/var/lib/consul", "-data-dir=/var/lib/consul -revoke"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		dir := f.String("data-dir", "", "The leader's data `directory` (required)")
		revoke := f.Bool("revoke", false, "Delete every other token that holds global-management")
		out := output{json: f.Format()}
		return func(c *command.Call) error {
			if *dir == "" {
				return errors.New("missing -data-dir")
			}
			token, err := recoverToken(c, *dir, *revoke)
			if err != nil {
				return command.Failf("Failed to recover: %v", err)
			}
			return printOne(c, out, token, showToken)
		}
	},
}

// A resetFile is the file that lets one more bootstrap through. It names the secret's
// digest, so that nobody else can use that bootstrap first.
type resetFile struct {
	ResetIndex       json.Number
	SecretSHA256     string
	RevokeManagement bool
}

var resetIndex = regexp.MustCompile(`\(reset index: (\d+)\)`)

func recoverToken(c *command.Call, dir string, revoke bool) (*api.ACLToken, error) {
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	token, _, err := c.API.ACL().Bootstrap()
	if err == nil {
		if revoke {
			c.Warnf("Warning: this was an ordinary bootstrap, so no token was revoked. Run it again to revoke.")
		}
		return token, nil
	}
	index := resetIndex.FindStringSubmatch(err.Error())
	if index == nil {
		return nil, err
	}

	secret := uuid.NewString()
	path := filepath.Join(dir, "acl-bootstrap-reset")
	digest := sha256.Sum256([]byte(secret))
	err = command.WriteFile(path, func(file *os.File) error {
		if err := giveToOwner(file, info); err != nil {
			return err
		}
		content := resetFile{ResetIndex: json.Number(index[1]), SecretSHA256: hex.EncodeToString(digest[:]), RevokeManagement: revoke}
		return json.NewEncoder(file).Encode(content)
	})
	if err != nil {
		return nil, err
	}
	token, _, err = c.API.ACL().BootstrapWithToken(secret)
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.Warnf("Warning: %v", err)
	}
	if err != nil && resetIndex.MatchString(err.Error()) {
		return nil, fmt.Errorf("the leader did not read %s; is that its data directory? %w", path, err)
	}
	return token, err
}
