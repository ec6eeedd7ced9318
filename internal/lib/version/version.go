// Package version says which Muster this is.
package version

import "runtime/debug"

const (
	// Muster is this program's own version.
	Muster = "0.2.0"
	// Consul is the version whose API Muster serves. Clients that read the
	// version to decide what they may call are told this version.
	Consul = "1.22.0"
	// Nomad is the same for the scheduler's API.
	Nomad = "1.11.3"
)

// revision is set by packaging/build and the Dockerfile, with the linker's -X.
// Go records no commit in a git worktree, nor where the source has no .git.
var revision string

// Revision returns the short ID of the commit that was built, with "+dirty" if
// the tree differed from it, or "unknown".
func Revision() string {
	if revision != "" {
		return revision
	}
	commit, dirty := "unknown", ""
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			switch {
			case setting.Key == "vcs.revision":
				commit = setting.Value[:min(len(setting.Value), 8)]
			case setting.Key == "vcs.modified" && setting.Value == "true":
				dirty = "+dirty"
			}
		}
	}
	return commit + dirty
}
