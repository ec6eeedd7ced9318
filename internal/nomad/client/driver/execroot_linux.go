package driver

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"muster/internal/nomad/client/driver/sandbox"
)

// defaultChroot is what an exec task sees of the host, unless chroot_env says otherwise.
var defaultChroot = []string{"/bin", "/etc", "/lib", "/lib32", "/lib64", "/run/resolvconf", "/run/systemd/resolve", "/sbin", "/usr"}

// defaultHidden is where agents' tokens and keys are usually kept, whether or not this agent reads them.
var defaultHidden = []string{"/etc/consul.d", "/etc/muster.d", "/etc/nomad.d", "/etc/vault.d"}

// root lays out a task's file system. As in Nomad, its own directory is the root.
func (d *execDriver) root(t Task) (*sandbox.Root, error) {
	allocDir, err := filepath.EvalSymlinks(t.AllocDir)
	if err != nil {
		return nil, err
	}
	root := &sandbox.Root{Dir: filepath.Join(allocDir, t.Name), Links: map[string]string{}}
	filter := mountFilter{private: realPaths(d.config.Private), hidden: realPaths(slices.Concat(d.config.Private, d.config.Hidden, defaultHidden))}
	if err := d.addSystem(root, filter); err != nil {
		return nil, err
	}
	devices, err := deviceMounts(t)
	if err != nil {
		return nil, err
	}
	root.Mounts = append(root.Mounts, devices...)
	for target, source := range t.Network.Files {
		root.Mounts = append(root.Mounts, sandbox.Mount{Source: source, Target: target, ReadOnly: true, CoversLink: true})
	}
	root.Mounts = append(root.Mounts,
		sandbox.Mount{Source: filepath.Join(allocDir, "alloc"), Target: "/alloc"},
		// A mount point cannot be renamed, so the file API can go on knowing these two by name.
		sandbox.Mount{Source: filepath.Join(root.Dir, "secrets"), Target: "/secrets"},
		sandbox.Mount{Source: filepath.Join(root.Dir, "private"), Target: "/private", ReadOnly: true, Hidden: []string{"."}},
	)
	for _, v := range slices.SortedFunc(slices.Values(t.Volumes), func(a, b Volume) int { return strings.Compare(a.Target, b.Target) }) {
		filter := filter
		if v.OfAgent {
			filter = mountFilter{}
		}
		m, err := filter.mount(v.Source, v.Target)
		if err != nil {
			return nil, fmt.Errorf("host volume: %w", err)
		}
		if v.Device && v.ReadOnly { // a read-only mount does not prevent writes to a device
			return nil, fmt.Errorf("the device at %s cannot be made read-only under this driver; docker and podman can do that", v.Target)
		}
		m.Device = v.Device
		m.ReadOnly = v.ReadOnly
		m.Follows = v.HostToTask
		root.Mounts = append(root.Mounts, m)
	}
	return root, nil
}

// systemDirs returns the host's directories that tasks see, each with where they see it.
func systemDirs(c ExecConfig) map[string]string {
	if len(c.Chroot) > 0 {
		return c.Chroot
	}
	shown := map[string]string{}
	for _, name := range defaultChroot {
		shown[name] = name
	}
	return shown
}

// addSystem mounts the host's system directories. Those that the host lacks are left out.
func (d *execDriver) addSystem(root *sandbox.Root, filter mountFilter) error {
	shown := systemDirs(d.config)
	own, err := os.OpenRoot(root.Dir)
	if err != nil {
		return err
	}
	defer own.Close()
	for _, source := range slices.SortedFunc(maps.Keys(shown), func(a, b string) int { return strings.Compare(shown[a], shown[b]) }) {
		m, err := filter.mount(source, path.Clean("/"+shown[source]))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return fmt.Errorf("chroot_env: %w", err)
		}
		if name := firstFile(own, m.Target[1:]); name != "" {
			return fmt.Errorf("the task's file %q would be hidden by the host's %s: put it in local/", name, source)
		}
		// Where /bin is a link into /usr, it stays one: the links in it count on that.
		to, _ := os.Readlink(source)
		if top := "/" + strings.Split(m.Source, "/")[1]; to != "" && m.Target == source && path.Dir(source) == "/" && shown[top] == top && top != source {
			root.Links[m.Target] = m.Source[1:]
			continue
		}
		m.ReadOnly = true
		root.Mounts = append(root.Mounts, m)
	}
	return nil
}

// firstFile returns a regular file that has content, at or under name, or "". It follows no link.
func firstFile(root *os.Root, name string) (found string) {
	if info, err := root.Lstat(name); err != nil || info.Mode()&fs.ModeSymlink != 0 {
		return ""
	}
	_ = fs.WalkDir(root.FS(), name, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return nil //nolint:nilerr // what cannot be read is not missed either
		}
		if info, err := entry.Info(); err == nil && info.Size() > 0 {
			found = name
			return fs.SkipAll
		}
		return nil
	})
	return found
}

// A mountFilter keeps the agent's own files out of tasks' mounts. Its paths contain no symbolic link.
type mountFilter struct{ private, hidden []string }

func (v mountFilter) mount(source, target string) (m sandbox.Mount, err error) {
	if m.Source, err = filepath.EvalSymlinks(source); err != nil {
		return m, err
	}
	if slices.Contains(v.hidden, m.Source) || slices.ContainsFunc(v.private, func(dir string) bool { return within(dir, m.Source) }) {
		return m, fmt.Errorf("%s holds the agent's own files, which no task may see", source)
	}
	m.Target = target
	for _, name := range v.hidden {
		if within(m.Source, name) {
			m.Hidden = append(m.Hidden, strings.TrimPrefix(name, m.Source))
		}
	}
	return m, nil
}

// realPaths returns the real paths of those of names that are there.
func realPaths(names []string) (real []string) {
	for _, name := range names {
		if name, err := filepath.EvalSymlinks(name); err == nil {
			real = append(real, name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(real)))
}

// within reports whether name is dir or lies under it. Both are clean and absolute.
func within(dir, name string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}

func shortHash(text string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(text))) }
