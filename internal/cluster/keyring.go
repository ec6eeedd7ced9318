package cluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2/maybe"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
)

// openKeyring returns the keys in the file at path or, if there is no such file, creates
// it with the configured key. It returns nil if gossip is not encrypted. The
// file is a JSON list of keys in base64, the primary first; serf keeps it current.
func openKeyring(path string, configured []byte, logger hclog.Logger) (*memberlist.Keyring, error) {
	text, err := os.ReadFile(path)
	switch missing := path == "" || errors.Is(err, fs.ErrNotExist); {
	case missing && len(configured) == 0:
		return nil, nil
	case missing:
		if path != "" {
			text, _ = json.Marshal([][]byte{configured})
			if err := maybe.WriteFile(path, text, 0o600); err != nil {
				return nil, fmt.Errorf("save the gossip keyring: %w", err)
			}
		}
		return memberlist.NewKeyring(nil, configured)
	case err != nil:
		return nil, fmt.Errorf("read the gossip keyring: %w", err)
	}
	var keys [][]byte
	invalid := func(key []byte) bool { return memberlist.ValidateKey(key) != nil }
	// The parser's error is left out, because it quotes its input.
	err = json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &keys)
	if err != nil || len(keys) == 0 || slices.ContainsFunc(keys, invalid) {
		return nil, fmt.Errorf("%s is not a JSON list of gossip keys: copy it from another agent, or delete it and set `encrypt` to the primary key", path)
	}
	if len(configured) > 0 && !bytes.Equal(configured, keys[0]) {
		logger.Warn("`encrypt` is ignored: it is not the primary key of the saved keyring", "file", path)
	}
	return memberlist.NewKeyring(keys, keys[0])
}

// seedWANKeyring copies the LAN's keyring to path if no file is there. A server that
// is new to the WAN starts from the LAN's keys, which may have been rotated since `encrypt`.
func seedWANKeyring(dir, path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if keys, err := os.ReadFile(filepath.Join(dir, "local.keyring")); err == nil {
		return maybe.WriteFile(path, keys, 0o600)
	}
	return nil
}

// HasKeyring reports whether an agent has saved gossip keys in dir.
func HasKeyring(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "local.keyring"))
	return dir != "" && err == nil
}

// Keys returns this agent's gossip keys, which the caller must not modify. Gossip must be encrypted.
func (p *Pool) Keys() [][]byte { return p.settings.Keyring.GetKeys() }
