package join

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"time"

	"muster/internal/acl"
)

const (
	maxOutput = 512 << 10
	maxStderr = 1024 // bytes, as in go-netaddrs
)

// A program prints addresses, separated by white space, and exits with 0. No shell reads its line.
type program struct {
	path string
	args []string
}

func parseProgram(line string) (source, error) {
	var words []string
	for line = strings.TrimSpace(line); line != ""; {
		word, rest, err := cutWord(line)
		if err != nil {
			return nil, fmt.Errorf("word %d after exec= %w", len(words)+1, err)
		}
		words = append(words, word)
		line = rest
	}
	if len(words) == 0 || words[0] == "" {
		return nil, errors.New("exec= names no program")
	}
	return program{words[0], words[1:]}, nil
}

func (p program) hosts(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stdout := &limitedBuffer{limit: maxOutput, full: cancel}
	stderr := &limitedBuffer{limit: maxStderr, full: func() {}}
	cmd := exec.CommandContext(ctx, p.path, p.args...)
	cmd.Stdout = stdout
	cmd.Stderr = stderr
	cmd.WaitDelay = time.Second
	err := cmd.Run()
	words := strings.Fields(strings.TrimPrefix(stdout.text.String(), "\ufeff"))
	switch {
	case stdout.cut || len(words) > MaxAddresses:
		return nil, fmt.Errorf("exec=%s printed more than %d bytes or %d addresses", p.path, maxOutput, MaxAddresses)
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("exec=%s did not finish: %w", p.path, ctx.Err())
	case err != nil:
		return nil, fmt.Errorf("exec=%s: %w: %q", p.path, err, p.redact(stderr.text.String()))
	case len(words) == 0:
		return nil, fmt.Errorf("exec=%s printed no address", p.path)
	}
	for i, word := range words {
		if _, err := netip.ParseAddrPort(word); err == nil {
			continue
		}
		if _, err := netip.ParseAddr(word); err != nil {
			return nil, fmt.Errorf("exec=%s: word %d of its output is not an IP address", p.path, i+1)
		}
	}
	return words, nil
}

// redact hides the arguments that a program repeats on its stderr, if they are long enough to be credentials.
func (p program) redact(stderr string) string {
	for _, arg := range p.args {
		_, value, _ := strings.Cut(arg, "=")
		for _, secret := range []string{arg, value} {
			if len(secret) >= 8 {
				stderr = strings.ReplaceAll(stderr, secret, acl.Hidden)
			}
		}
	}
	return strings.TrimSpace(stderr)
}

// A limitedBuffer keeps the start of what is written to it, and calls full if there is more.
type limitedBuffer struct {
	text  bytes.Buffer
	limit int
	cut   bool
	full  func()
}

func (c *limitedBuffer) Write(p []byte) (int, error) {
	room := c.limit - c.text.Len()
	if len(p) > room {
		c.cut = true
		c.full()
	}
	c.text.Write(p[:min(len(p), room)])
	return len(p), nil
}
