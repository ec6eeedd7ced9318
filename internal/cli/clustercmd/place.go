package clustercmd

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"muster/internal/auth/enrol"
	"muster/internal/cli/command"
	"muster/internal/config"
	"muster/internal/lib/shell"
)

const (
	defaultDir     = "/etc/muster.d"
	defaultDataDir = "/var/lib/muster"
	// packagedConfig is the SHA-256 of the configuration that the Debian package installs, which may be replaced.
	packagedConfig = "0f47860baeb8f1ad49914bcbf192c2340b763d1b08af376d62e92582a18036b4"
)

// A place is the flags that init and join share.
type place struct {
	dir, dataDir, name string
	address            netip.Addr
	noJobs             bool
}

func declarePlace(f *command.Flags, usualAddress string) *place {
	p := &place{}
	f.StringVar(&p.dir, "dir", defaultDir, "The `directory` for the configuration")
	f.StringVar(&p.dataDir, "data-dir", defaultDataDir, "The `directory` for the agent's state")
	f.StringVar(&p.name, "name", "", "This machine's `name` in the cluster (default: its host name)")
	f.TextVar(&p.address, "address", netip.Addr{}, "The `IP` address at which other machines reach this one (default: "+usualAddress+")")
	f.BoolVar(&p.noJobs, "no-jobs", false, "Leave the scheduler out")
	return p
}

// complete fills in the defaults, apart from the address, and refuses directories that are in use.
func (p *place) complete() (err error) {
	if p.dir == "" || p.dataDir == "" {
		return errors.New("-dir and -data-dir cannot be empty")
	}
	if p.dir, err = filepath.Abs(p.dir); err != nil {
		return err
	}
	if p.dataDir, err = filepath.Abs(p.dataDir); err != nil {
		return err
	}
	if p.name == "" {
		if p.name, err = os.Hostname(); err != nil {
			return fmt.Errorf("give -name: %w", err)
		}
	}
	p.address = p.address.Unmap()
	if p.address.IsValid() && !isOwnAddress(p.address) {
		return fmt.Errorf("%s is not an address of this machine, which has %v", p.address, ownAddresses())
	}
	return p.checkUnused()
}

func (p *place) checkUnused() error {
	paths := []string{filepath.Join(p.dir, config.AdminFile)}
	if !isPackagedConfig(p.configPath()) {
		paths = append(paths, p.configPath())
	}
	for _, name := range []string{enrol.Dir, "raft", "serf"} {
		paths = append(paths, filepath.Join(p.dataDir, name))
	}
	var taken []string
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			taken = append(taken, path)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return withAdvice(err)
		}
	}
	if taken == nil {
		return nil
	}
	return fmt.Errorf("this machine already has a cluster's files. To start anew, stop its agent and move these away, or give another -dir and -data-dir:\n  %s",
		strings.Join(taken, "\n  "))
}

func isPackagedConfig(path string) bool {
	text, _ := os.ReadFile(path)
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:]) == packagedConfig
}

func withAdvice(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w. Run this as root, or give a -dir and -data-dir that you may write", err)
	}
	return err
}

func (p *place) configPath() string { return filepath.Join(p.dir, configName) }

func (p *place) machine(datacenter string, server bool) machine {
	return machine{
		Name: p.name, Datacenter: datacenter, DataDir: p.dataDir, Address: p.address, Server: server,
		Scheduler: !p.noJobs && (server || runtime.GOOS == "linux"), // the task drivers need Linux
	}
}

// load returns the settings that the agent would have with m's configuration, together with the directory's other files.
func (p *place) load(m machine) (*config.Config, error) {
	draft, err := os.CreateTemp("", "muster-*.hcl")
	if err != nil {
		return nil, err
	}
	defer os.Remove(draft.Name())
	_, err = draft.Write(m.config())
	if err := errors.Join(err, draft.Close()); err != nil {
		return nil, err
	}
	names := []string{configName}
	entries, _ := os.ReadDir(p.dir) // it need not exist yet
	for _, entry := range entries {
		if extension := filepath.Ext(entry.Name()); !entry.IsDir() && (extension == ".hcl" || extension == ".json") {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	var args []string
	for _, name := range slices.Compact(names) {
		path := filepath.Join(p.dir, name)
		if name == configName {
			path = draft.Name()
		}
		args = append(args, "-config-file", path)
	}
	c, _, err := config.Muster.Load(args)
	if err != nil {
		return nil, fmt.Errorf("the agent would not start: %s", strings.ReplaceAll(err.Error(), draft.Name(), "the new "+configName))
	}
	if c.NodeName != m.Name || c.DataDir != m.DataDir || c.Server != m.Server || c.Datacenter != m.Datacenter || !c.Membership.Managed {
		return nil, fmt.Errorf("another file in %s sets node_name, datacenter, data_dir, server or cluster.managed: take that out", p.dir)
	}
	return c, nil
}

// startCommand returns how to start the agent.
func (p *place) startCommand() string {
	agent := "muster agent -config-dir " + shell.Quote(p.dir)
	if p.dir == defaultDir {
		return "systemctl enable --now muster    # or: " + agent
	}
	return agent
}

// unchanged ends a command that has left the machine as it was.
func unchanged(err error) error {
	if err == nil {
		return nil
	}
	return command.Failf("Error: %v\nNothing was changed.", err)
}
