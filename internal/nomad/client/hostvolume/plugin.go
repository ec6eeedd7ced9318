package hostvolume

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-version"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/volumespec"
)

const (
	// The times are those of Nomad's protocol.
	fingerprintTimeout = 5 * time.Second
	operationTimeout   = 60 * time.Second
	// refingerprintAfter is when a plugin that failed is asked again, although its file has not changed.
	refingerprintAfter = time.Minute

	maxOutput  = 64 << 10 // of each stream
	maxPlugins = 64
	maxVersion = 64
)

// A pluginSet is the executable files of the plugin directory. One goroutine at a time may use it.
type pluginSet struct {
	dir    string
	logger hclog.Logger
	known  map[string]fingerprint
}

// A fingerprint is a plugin's answer, which has no version if it failed.
type fingerprint struct {
	file    fs.FileInfo
	version string
	taken   time.Time
}

func (f fingerprint) holdsFor(file fs.FileInfo) bool {
	same := f.file != nil && os.SameFile(f.file, file) && f.file.ModTime().Equal(file.ModTime()) && f.file.Size() == file.Size()
	return same && (f.version != "" || time.Since(f.taken) < refingerprintAfter)
}

// scan returns the versions of the plugins that work, by ID. It runs only those that are new or have changed.
func (s *pluginSet) scan(ctx context.Context) map[string]string {
	versions := map[string]string{nodeapi.MkdirPlugin: mkdirVersion}
	entries, _ := os.ReadDir(s.dir) // a node need not have the directory
	found := map[string]fingerprint{}
	for _, entry := range entries {
		id := entry.Name()
		file, err := os.Stat(filepath.Join(s.dir, id))
		if err != nil || !file.Mode().IsRegular() || file.Mode()&0o111 == 0 {
			continue
		}
		f := s.known[id]
		if !f.holdsFor(file) {
			f = fingerprint{file: file, taken: time.Now()}
			if f.version, err = s.fingerprint(ctx, id, len(versions)); err != nil {
				s.logger.Warn("a host volume plugin cannot be used", "plugin", id, "error", err)
			}
		}
		found[id] = f
		if f.version != "" {
			versions[id] = f.version
		}
	}
	s.known = found
	return versions
}

func (s *pluginSet) fingerprint(ctx context.Context, id string, others int) (string, error) {
	switch {
	case id == nodeapi.MkdirPlugin || !volumespec.IsPluginID(id):
		return "", errors.New("its name must be letters, digits, dots, dashes and underscores, and not mkdir")
	case others > maxPlugins:
		return "", fmt.Errorf("a node may have at most %d plugins", maxPlugins)
	}
	out, err := execute(ctx, s.logger, filepath.Join(s.dir, id), "fingerprint", fingerprintTimeout, nil)
	if err != nil {
		return "", err
	}
	var answer struct{ Version string }
	if err := json.Unmarshal(out, &answer); err != nil {
		return "", fmt.Errorf("its fingerprint is not JSON: %w", err)
	}
	if _, err := version.NewVersion(answer.Version); err != nil || len(answer.Version) > maxVersion {
		return "", fmt.Errorf("its fingerprint needs a version such as \"0.0.1\", not %.64q", answer.Version)
	}
	return answer.Version, nil
}

func (m *Manager) createWithPlugin(ctx context.Context, v nodeapi.HostVolume) (made result, _ error) {
	if err := m.makeVolumesDir(); err != nil {
		return made, err
	}
	out, err := m.runPlugin(ctx, "create", v, fmt.Sprint("DHV_CAPACITY_MIN_BYTES=", v.MinBytes), fmt.Sprint("DHV_CAPACITY_MAX_BYTES=", v.MaxBytes))
	if err != nil {
		return made, err
	}
	if err := json.Unmarshal(out, &made); err != nil {
		return made, fmt.Errorf("plugin %q: what create printed is not the JSON of a path and bytes: %w", v.PluginID, err)
	}
	if !filepath.IsAbs(made.Path) || made.Bytes < 0 {
		return made, fmt.Errorf("plugin %q: create must print an absolute path, and bytes that are not negative", v.PluginID)
	}
	return made, nil
}

// runPlugin runs an operation on a volume. env holds the variables that only this operation has.
func (m *Manager) runPlugin(ctx context.Context, operation string, v nodeapi.HostVolume, env ...string) ([]byte, error) {
	if m.config.PluginDir == "" || !volumespec.IsPluginID(v.PluginID) {
		return nil, fmt.Errorf("the node has no plugin %.128q", v.PluginID)
	}
	parameters := []byte("{}")
	if len(v.Parameters) > 0 {
		parameters, _ = json.Marshal(v.Parameters) // a map of strings always can be
	}
	env = append(env,
		"DHV_VOLUMES_DIR="+m.config.VolumesDir, "DHV_PLUGIN_DIR="+m.config.PluginDir,
		"DHV_NAMESPACE="+v.Namespace, "DHV_VOLUME_NAME="+v.Name, "DHV_VOLUME_ID="+v.ID,
		"DHV_NODE_ID="+m.config.Link.NodeName, "DHV_NODE_POOL="+v.NodePool, "DHV_PARAMETERS="+string(parameters))
	out, err := execute(ctx, m.config.Logger, filepath.Join(m.config.PluginDir, v.PluginID), operation, operationTimeout, env)
	if err != nil {
		return nil, fmt.Errorf("plugin %q: %w", v.PluginID, err)
	}
	return out, nil
}

// execute returns a plugin's standard output. Of the agent's environment, the plugin gets only PATH.
// Its standard error may hold secrets, and so goes only to the debug log.
func execute(ctx context.Context, logger hclog.Logger, program, operation string, timeout time.Duration, env []string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var stdout, stderr cappedBuffer
	cmd := exec.CommandContext(ctx, program, operation)
	cmd.Env = append([]string{"DHV_OPERATION=" + operation, "PATH=" + os.Getenv("PATH")}, env...)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second // a daemon that it has started may keep the pipes
	killTreeOnCancel(cmd)
	err := cmd.Run()
	logger.Debug("a host volume plugin has run", "plugin", filepath.Base(program), "operation", operation, "stderr", stderr.text.String(), "error", err)
	switch failed := err != nil && !errors.Is(err, exec.ErrWaitDelay); {
	case failed && ctx.Err() != nil:
		return nil, fmt.Errorf("%s did not end within %v", operation, timeout)
	case failed:
		var said struct{ Error string }
		_ = json.Unmarshal(stdout.text.Bytes(), &said) // a plugin need not say why
		return nil, fmt.Errorf("%s failed (%w): %s", operation, err, cmp.Or(strings.TrimSpace(said.Error), "the agent's debug log has its standard error"))
	case stdout.cut && operation != "delete":
		return nil, fmt.Errorf("%s printed more than %d bytes", operation, maxOutput)
	}
	return stdout.text.Bytes(), nil
}

// A cappedBuffer keeps the first maxOutput bytes.
type cappedBuffer struct {
	text bytes.Buffer
	cut  bool
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	kept := min(len(p), maxOutput-b.text.Len())
	b.text.Write(p[:kept])
	b.cut = b.cut || kept < len(p)
	return len(p), nil
}
