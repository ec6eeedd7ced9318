package listener

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"strconv"
)

// A Socket is a Unix socket to create. A zero field leaves the system's default.
type Socket struct {
	Path        string
	User, Group string // a name or a number
	Mode        fs.FileMode
}

// Listen creates the socket, and replaces an old socket that nobody listens on.
func (s Socket) Listen() (net.Listener, error) {
	if info, err := os.Lstat(s.Path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", s.Path); err == nil {
			_ = conn.Close()
			return nil, fmt.Errorf("another program is listening on %s", s.Path)
		}
		_ = os.Remove(s.Path) // left by a crash
	}
	l, err := net.Listen("unix", s.Path)
	if err != nil {
		return nil, err
	}
	if err := s.restrict(); err != nil {
		return nil, errors.Join(fmt.Errorf("unix_sockets: %w", err), l.Close())
	}
	return l, nil
}

func (s Socket) restrict() error {
	if s.Mode != 0 {
		if err := os.Chmod(s.Path, s.Mode); err != nil {
			return err
		}
	}
	if s.User == "" && s.Group == "" {
		return nil
	}
	if named, err := user.Lookup(s.User); err == nil {
		s.User = named.Uid
	}
	if named, err := user.LookupGroup(s.Group); err == nil {
		s.Group = named.Gid
	}
	uid, badUser := parseID(s.User)
	gid, badGroup := parseID(s.Group)
	if err := errors.Join(badUser, badGroup); err != nil {
		return err
	}
	return os.Chown(s.Path, uid, gid)
}

func parseID(text string) (int, error) {
	if text == "" {
		return -1, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil {
		return 0, fmt.Errorf("there is no user or group %q", text)
	}
	return n, nil
}
