package hostvolume

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/nodeapi"
)

// mkdirVersion is that of Nomad's plugin, on which a constraint may depend.
const mkdirVersion = "0.0.1"

// mkdirParameters are what the built-in plugin takes. An ID of -1 is the agent's.
type mkdirParameters struct {
	mode     fs.FileMode
	uid, gid int
}

func parseMkdirParameters(given map[string]string) (mkdirParameters, error) {
	p := mkdirParameters{mode: 0o700, uid: -1, gid: -1}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		switch key {
		case "mode":
			bits, err := strconv.ParseUint(given[key], 8, 12)
			if err != nil {
				return p, fmt.Errorf("the parameter mode must be octal, such as \"0750\", not %.32q", given[key])
			}
			p.mode = fileMode(bits)
		case "uid", "gid":
			id, err := strconv.ParseUint(given[key], 10, 31)
			if err != nil {
				return p, fmt.Errorf("the parameter %s must be a number, not %.32q", key, given[key])
			}
			if key == "uid" {
				p.uid = int(id)
			} else {
				p.gid = int(id)
			}
		default:
			return p, fmt.Errorf("the mkdir plugin has no parameter %.64q, only mode, uid and gid", key)
		}
	}
	return p, nil
}

func fileMode(bits uint64) fs.FileMode {
	mode := fs.FileMode(bits).Perm()
	for bit, flag := range map[uint64]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky} {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode
}

// mkdir makes a volume's directory. Without an order it makes nothing: an empty directory would hide that the data has gone.
func (m *Manager) mkdir(v nodeapi.HostVolume) (result, error) {
	if v.Order == 0 {
		return result{Path: v.Path}, nil
	}
	p, err := parseMkdirParameters(v.Parameters)
	if err != nil {
		return result{}, err
	}
	if err := m.makeVolumesDir(); err != nil {
		return result{}, err
	}
	dir := filepath.Join(m.config.VolumesDir, v.ID)
	if v.Path != "" && realPath(dir) != v.Path {
		return result{}, fmt.Errorf("host_volumes_dir has changed since the volume was made at %s", v.Path)
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return result{}, err
	}
	if p.uid >= 0 || p.gid >= 0 {
		err = os.Lchown(dir, p.uid, p.gid)
	}
	// An update that names no mode leaves the one that a task has set.
	if err == nil && (v.Path == "" || v.Parameters["mode"] != "") {
		err = os.Chmod(dir, p.mode)
	}
	if err != nil && v.Path == "" {
		_ = os.Remove(dir) // it is empty
	}
	return result{Path: dir}, err
}

// rmdir deletes only a directory that mkdir can have made.
func (m *Manager) rmdir(v nodeapi.HostVolume) error {
	dir := filepath.Join(realPath(m.config.VolumesDir), v.ID)
	if dir != v.Path {
		return fmt.Errorf("host_volumes_dir has changed since the volume was made at %s", v.Path)
	}
	return allocdir.RemoveAll(dir)
}

// makeVolumesDir lets the node's users reach a volume whose mode allows it, and list none.
func (m *Manager) makeVolumesDir() error { return os.MkdirAll(m.config.VolumesDir, 0o711) }
