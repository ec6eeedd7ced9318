// Package version says which Muster this is.
package version

import "runtime/debug"

const (
	// Muster is this program's own version.
	Muster = "0.1.0"
	// Consul is the version whose API Muster serves. Clients that sniff a
	// version to decide what they may call are told this one.
	Consul = "1.22.0"
	// Nomad is the same for the scheduler's API.
	Nomad = "1.11.3"
)

// Revision returns the short ID of the commit that was built, or "unknown".
func Revision() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				return setting.Value[:min(len(setting.Value), 8)]
			}
		}
	}
	return "unknown"
}
