package chain

import (
	"net"
	"slices"
	"strings"

	"muster/internal/lib/pattern"
)

const (
	peerAddress = "%DOWNSTREAM_REMOTE_ADDRESS%"
	peerHost    = "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
)

// variables are those of Envoy's that a header's value may hold.
var variables = []string{peerAddress, peerHost}

var anyVariable = pattern.New(`%[A-Z][A-Z_]{2,}(\([^)]*\))?%`)

func unknownVariable(value string) string {
	for _, found := range anyVariable().FindAllString(value, -1) {
		if !slices.Contains(variables, found) {
			return found
		}
	}
	return ""
}

func expand(value, peer string) string {
	if !strings.Contains(value, "%") {
		return value
	}
	host, _, _ := net.SplitHostPort(peer)
	return strings.ReplaceAll(strings.ReplaceAll(value, peerAddress, peer), peerHost, host)
}
