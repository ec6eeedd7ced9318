//go:build !linux

package csi

import (
	"errors"
	"net"
)

func dialSocket(string) (net.Conn, error) { return nil, errors.New("CSI plugins need Linux") }

// DetachAll has nothing to do where no plugin runs.
func (*Manager) DetachAll() error { return nil }
