//go:build !linux

package allocdir

// MountsAreHidden reports whether other processes would not see what the agent mounts in dir.
func MountsAreHidden(string) bool { return true }

func mountTmpfs(string, int64) (bool, error) { return false, ErrNoTmpfs }

func unmount(string) error { return nil }
