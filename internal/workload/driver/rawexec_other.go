//go:build !linux

package driver

import (
	"errors"

	"github.com/hashicorp/go-hclog"
)

// NewRawExec fails: the supervisor needs Linux.
func NewRawExec(RawExecConfig, hclog.Logger) (Driver, error) {
	return nil, errors.ErrUnsupported
}
