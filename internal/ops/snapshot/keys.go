package snapshot

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// This file reads age's keys. No error quotes one, since a private key may have been given by mistake.

const (
	maxKeyFile    = 1 << 20
	maxRecipients = 256

	privateKeyPrefix = "AGE-SECRET-KEY-"
)

// Recipients returns the public keys that are given, and those in the files.
func Recipients(keys []string, files ...string) ([]age.Recipient, error) {
	var all []age.Recipient
	for i, key := range keys {
		recipient, err := parseRecipient(strings.TrimSpace(key))
		if err != nil {
			return nil, fmt.Errorf("recipient %d: %w", i+1, err)
		}
		all = append(all, recipient)
	}
	for _, path := range files {
		listed, err := readKeys(path, parseRecipient)
		if err != nil {
			return nil, err
		}
		all = append(all, listed...)
	}
	if len(all) == 0 {
		return nil, nil
	}
	if len(all) > maxRecipients {
		return nil, fmt.Errorf("there are %d recipients, and the limit is %d", len(all), maxRecipients)
	}
	if _, err := age.Encrypt(io.Discard, all...); err != nil { // which refuses to mix post-quantum keys with others
		return nil, err
	}
	return all, nil
}

func parseRecipient(key string) (age.Recipient, error) {
	if strings.Contains(strings.ToUpper(key), privateKeyPrefix) {
		return nil, errors.New("this is a private key: give its public key, which `age-keygen -y` prints")
	}
	parsed, err := age.ParseRecipients(strings.NewReader(strings.ToLower(key)))
	if err != nil || len(parsed) != 1 {
		return nil, errors.New("expected one whole public key from age-keygen, which starts with age1; SSH keys and plugins are not supported")
	}
	return parsed[0], nil
}

func parseIdentity(key string) (age.Identity, error) {
	switch {
	case strings.HasPrefix(key, ageMagic), key == armor.Header:
		return nil, errors.New("the file is itself encrypted: decrypt it with `age -d` first")
	case strings.HasPrefix(key, "age1"):
		return nil, errors.New("this is a public key: give the file that age-keygen wrote, with the private key")
	}
	parsed, err := age.ParseIdentities(strings.NewReader(strings.ToUpper(key)))
	if err != nil {
		return nil, errors.New("expected one whole private key from age-keygen, which starts with " + privateKeyPrefix + "; SSH keys and plugins are not supported")
	}
	return parsed[0], nil
}

// readKeys reads a file with one key on each line, and comments that start with #. It returns at least one key.
func readKeys[K any](path string, parse func(string) (K, error)) ([]K, error) {
	if strings.Contains(strings.ToUpper(path), privateKeyPrefix) {
		return nil, errors.New("a private key was given in place of a file's name")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxKeyFile+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxKeyFile {
		return nil, fmt.Errorf("%s is larger than %d bytes, so it is no file of keys", path, maxKeyFile)
	}
	var keys []K
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n")
	for i, line := range lines {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		if line == "" {
			continue
		}
		key, err := parse(line)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, i+1, err)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, fmt.Errorf("%s holds no key", path)
	}
	return keys, nil
}
