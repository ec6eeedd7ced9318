//go:build !linux

package proxy

import "net"

// canTellSilence is false here, so http.Transport sends every request.
const canTellSilence = false

func isSilent(net.Conn) bool { return false }
