package driver

import (
	"cmp"
	"syscall"
)

func switchUser(uid, gid int) error {
	return cmp.Or(syscall.Setgroups(nil), syscall.Setgid(gid), syscall.Setuid(uid))
}
