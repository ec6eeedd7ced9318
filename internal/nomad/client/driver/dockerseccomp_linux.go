package driver

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"muster/internal/nomad/jobspec"
)

const maxProfile = 1 << 20

// securityOptions replaces the name of a seccomp profile with its content, which is what the engine takes.
func securityOptions(t Task, options []string) ([]string, error) {
	options = slices.Clone(options)
	for i, option := range options {
		if name := jobspec.SeccompFile(option); name != "" {
			profile, err := readProfile(t, name)
			if err != nil {
				return nil, fmt.Errorf("the seccomp profile %q: %w", name, err)
			}
			options[i] = "seccomp=" + profile
		}
	}
	return options, nil
}

// readProfile refuses any file that is no profile, and quotes nothing from it, so that a job cannot use it to read the node's files.
func readProfile(t Task, name string) (string, error) {
	f, err := openTaskFile(t, name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxProfile))
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	var profile struct{ DefaultAction string }
	if err != nil || json.Unmarshal(text, &profile) != nil || !strings.HasPrefix(profile.DefaultAction, "SCMP_ACT_") {
		return "", fmt.Errorf("it is not JSON with a defaultAction, of at most %d bytes", maxProfile)
	}
	return string(text), nil
}

// isTaskPath reports whether a name is relative, or one that a container has for a file of its task's directory.
func isTaskPath(name string) bool {
	return !filepath.IsAbs(name) || within("/local", name) || within("/secrets", name)
}

// openTaskFile opens a regular file of the node or, for a relative name or one as the container sees
// it, of the task's directory. No link leads out of that.
func openTaskFile(t Task, name string) (*os.File, error) {
	stat, open := os.Stat, os.OpenFile
	if isTaskPath(name) {
		root, err := os.OpenRoot(filepath.Join(t.AllocDir, t.Name))
		if err != nil {
			return nil, err
		}
		defer root.Close()
		name = strings.TrimPrefix(name, "/")
		stat = root.Stat
		open = root.OpenFile
	}
	info, err := stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return open(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
}
