//go:build !linux

package driver

import (
	"errors"

	"github.com/hashicorp/go-hclog"
)

// Open fails: the supervisor needs Linux.
func Open(Config, hclog.Logger) (map[string]Driver, error) {
	return nil, errors.New("tasks run on Linux only")
}
