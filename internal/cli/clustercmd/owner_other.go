//go:build !unix

package clustercmd

// inheritOwner has nothing to do where new files inherit their directory's permissions.
func inheritOwner(string) error { return nil }
