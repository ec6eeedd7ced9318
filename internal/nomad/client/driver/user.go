package driver

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

// A User is an account of the node.
type User struct {
	Name, Home string
	UID, GID   int
	Groups     []uint32
}

// LookupUser finds an account, by name or number, that this agent can run tasks as. It returns nil for "".
func LookupUser(name string) (*User, error) {
	if name == "" {
		return nil, nil
	}
	account, err := user.Lookup(name)
	if err != nil {
		account, err = user.LookupId(name)
	}
	if err != nil {
		return nil, fmt.Errorf("this node has no user %q", name)
	}
	uid, badUID := strconv.Atoi(account.Uid)
	gid, badGID := strconv.Atoi(account.Gid)
	groups, badGroups := account.GroupIds()
	if err := errors.Join(badUID, badGID, badGroups); err != nil {
		return nil, fmt.Errorf("look up user %q: %w", name, err)
	}
	if self := os.Geteuid(); self != 0 && self != uid {
		return nil, fmt.Errorf("the agent must run as root to run a task as %q", name)
	}
	u := &User{Name: account.Username, Home: account.HomeDir, UID: uid, GID: gid}
	for _, group := range groups {
		if id, err := strconv.ParseUint(group, 10, 32); err == nil {
			u.Groups = append(u.Groups, uint32(id))
		}
	}
	return u, nil
}

// ContainerUser returns the IDs for a container's USER or USER:GROUP, or nil for "". As in Nomad, a name is looked up on
// the node, since the image has not been fetched yet. The GID is -1 for a number without a group.
func ContainerUser(text string) (*User, error) {
	if text == "" {
		return nil, nil
	}
	name, group, _ := strings.Cut(text, ":")
	uid, gid := name, "-1"
	if account, err := user.Lookup(name); err == nil {
		uid, gid = account.Uid, account.Gid
	}
	if named, err := user.LookupGroup(group); err == nil {
		gid = named.Gid
	} else if group != "" {
		gid = group
	}
	userID, badUID := strconv.ParseUint(uid, 10, 31)
	groupID, badGID := strconv.ParseInt(gid, 10, 32)
	if badUID != nil || badGID != nil {
		return nil, fmt.Errorf(`this node has no user %q: give the task's user in numbers, such as "1000:1000"`, text)
	}
	return &User{UID: int(userID), GID: int(groupID)}, nil
}
