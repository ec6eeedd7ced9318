//go:build !unix

package clustercmd

// inheritOwner has nothing to do where new files inherit their directory's permissions.
func inheritOwner(string) error { return nil }

// giveToServiceUser has nothing to do where there is no package.
func giveToServiceUser(string) (undo func(), err error) { return func() {}, nil }
