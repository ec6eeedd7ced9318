package driver

import (
	"cmp"
	"syscall"
)

func become(uid, gid int) error {
	return cmp.Or(syscall.Setgroups(nil), syscall.Setgid(gid), syscall.Setuid(uid))
}
