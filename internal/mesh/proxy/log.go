package proxy

import (
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	// A warning is not repeated within repeatInterval, and at most maxWarnings different ones appear in it.
	repeatInterval = 30 * time.Second
	maxWarnings    = 256
)

// varyingParts matches what differs between two reports of the same problem: ephemeral ports and decision IDs.
var varyingParts = regexp.MustCompile(`:\d+->|->\S+|decision: \w+`)

// A logger keeps a problem that affects every connection from flooding the log.
type logger struct {
	hclog.Logger

	mu     sync.Mutex
	since  time.Time
	logged map[string]bool
}

// warn logs a warning, or for a repeat a debug line.
func (l *logger) warn(message string, pairs ...any) {
	key := varyingParts.ReplaceAllString(fmt.Sprint(message, pairs), "")
	l.mu.Lock()
	if time.Since(l.since) > repeatInterval {
		l.since = time.Now()
		l.logged = map[string]bool{}
	}
	level := hclog.Debug
	if !l.logged[key] && len(l.logged) < maxWarnings {
		level = hclog.Warn
		l.logged[key] = true
	}
	l.mu.Unlock()
	l.Log(level, message, pairs...)
}
