package identity

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A Reset allows one more bootstrap. An operator who has lost the management
// token writes it, as JSON or as the bare index, to ResetPath on the leader.
type Reset struct {
	ResetIndex uint64
	// SecretSHA256 is the digest, in hex, of the only BootstrapSecret that may
	// win, so that nobody can race the operator. The JSON form requires it.
	SecretSHA256 string
	// RevokeManagement deletes all other management tokens.
	RevokeManagement bool
}

// ResetPath returns where the leader looks for a Reset.
func ResetPath(dataDir string) string { return filepath.Join(dataDir, "acl-bootstrap-reset") }

// readReset returns the zero Reset if there is no file.
func readReset(dataDir string) (Reset, error) {
	if dataDir == "" {
		return Reset{}, nil
	}
	text, err := readText(ResetPath(dataDir))
	if err != nil || text == nil {
		return Reset{}, err
	}
	reset, err := parseReset(text)
	if err != nil {
		return Reset{}, fmt.Errorf("%s: %w", ResetPath(dataDir), err)
	}
	return reset, nil
}

func parseReset(text []byte) (Reset, error) {
	var reset Reset
	if !json.Valid(text) {
		return reset, errors.New("it holds neither a reset index nor a JSON object")
	}
	if json.Unmarshal(text, &reset.ResetIndex) == nil {
		return reset, nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&reset); err != nil {
		return reset, err
	}
	sum, err := hex.DecodeString(reset.SecretSHA256)
	if err != nil || len(sum) != sha256.Size {
		return reset, errors.New("SecretSHA256 must be 64 hex digits")
	}
	reset.SecretSHA256 = hex.EncodeToString(sum)
	return reset, nil
}

// readText returns a file's content without a byte-order mark, or nil if there is no file.
func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	return text, err
}
