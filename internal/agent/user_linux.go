package agent

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"muster/internal/config"
)

// switchUser carries out the user setting, before any file is written.
func switchUser(c *config.Config) error {
	if c.User == "" || needsRoot(c) {
		return nil
	}
	account, err := user.Lookup(c.User)
	if err != nil {
		return fmt.Errorf("user: %w", err)
	}
	uid, badUser := strconv.Atoi(account.Uid)
	gid, badGroup := strconv.Atoi(account.Gid)
	if uid == os.Geteuid() && badUser == nil {
		return nil
	}
	listed, err := account.GroupIds()
	if err := errors.Join(badUser, badGroup, err); err != nil {
		return fmt.Errorf("user: %w", err)
	}
	var groups []int
	for _, text := range listed {
		if group, err := strconv.Atoi(text); err == nil {
			groups = append(groups, group)
		}
	}
	// The user comes last, since the other two need root.
	if err := errors.Join(syscall.Setgroups(groups), syscall.Setgid(gid), syscall.Setuid(uid)); err != nil {
		return fmt.Errorf("only root can run the agent as the user %s: %w", c.User, err)
	}
	return nil
}

// needsRoot reports whether the agent runs tasks, or once did and so has root's files.
func needsRoot(c *config.Config) bool {
	if c.Scheduler != nil && c.Scheduler.Client.Enabled {
		return true
	}
	info, err := os.Stat(filepath.Join(c.DataDir, "client"))
	return c.DataDir != "" && err == nil && info.Sys().(*syscall.Stat_t).Uid == 0
}
