package clustercmd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"muster/internal/acl"
	"muster/internal/auth/enrol"
	"muster/internal/cli/command"
	"muster/internal/cluster"
	"muster/internal/config"
	"muster/internal/lib/shell"
	"muster/internal/ops/snapshot"
	"muster/internal/store"
)

var initCommand = &command.Command{
	Name:    "init",
	Summary: "Make this machine the first server of a secured cluster",
	Help: "It writes the agent's configuration and keys, and " + config.AdminFile + ", which holds a management token.\n" +
		"It starts nothing, and refuses directories that hold a cluster.",
	Examples: []string{"", "-address 10.0.0.1 -no-jobs", "-snapshot backup.snap"},
	Setup: func(f *command.Flags) command.Action {
		i := initRun{place: declarePlace(f, "its only one")}
		f.StringVar(&i.datacenter, "datacenter", "dc1", "The datacenter's `name`")
		f.StringVar(&i.snapshotFile, "snapshot", "", "Start from this snapshot's `file`, after every server was lost")
		f.StringVar(&i.identityFile, "identity", "", "The `file` of the age private key, if that snapshot is encrypted")
		return func(c *command.Call) error {
			i.datacenterGiven = f.Given("datacenter")
			if f.Given("snapshot") && i.snapshotFile == "" {
				return errors.New("-snapshot cannot be empty")
			}
			return unchanged(i.run(c))
		}
	},
}

type initRun struct {
	*place
	datacenter                 string
	datacenterGiven            bool
	snapshotFile, identityFile string
}

func (i *initRun) run(c *command.Call) (err error) {
	if err := i.complete(); err != nil {
		return err
	}
	if !i.address.IsValid() {
		if i.address, err = onlyAddress(ownAddresses()); err != nil {
			return err
		}
	}
	state, err := i.readSnapshot()
	if err != nil {
		return err
	}
	id, err := enrol.NewIdentity(i.name)
	if err != nil {
		return err
	}
	i.datacenter = strings.ToLower(i.datacenter)
	token, err := id.Found(i.datacenter, state)
	if err != nil {
		return err
	}
	if i.datacenterGiven && id.Bundle.Datacenter != i.datacenter {
		return fmt.Errorf("the snapshot is of the datacenter %s: leave out -datacenter", id.Bundle.Datacenter)
	}
	m := i.machine(id.Bundle.Datacenter, true)
	settings, err := i.load(m)
	if err != nil {
		return err
	}
	keepsKeys := state != nil && enrol.TrustIn(state) != nil
	if err := i.writeAll(m, id, adminEnv(settings, token), state); err != nil {
		return withAdvice(err)
	}
	admin := filepath.Join(i.dir, config.AdminFile)
	c.Printf("%s, at %s, is the first server of the datacenter %s.\n", m.Name, m.Address, m.Datacenter)
	c.Printf("Its configuration is %s. Keep a copy of %s, which holds a management token.\n", i.configPath(), admin)
	if keepsKeys {
		c.Printf("It has the snapshot's keys and clients, and none of its servers. A machine that was evicted since the snapshot must be evicted again.\n")
		c.Printf("If a lost server's disk may be in other hands, replace every token, and then run `muster cluster rotate`.\n")
	}
	c.Printf("\nNext:\n  %s\n  . %s\n  muster cluster invite -server    # for each further server; without -server, for a client\n", i.startCommand(), shell.Quote(admin))
	return nil
}

// readSnapshot returns nil without -snapshot.
func (i *initRun) readSnapshot() (*store.Snapshot, error) {
	if i.snapshotFile == "" && i.identityFile != "" {
		return nil, errors.New("-identity needs -snapshot")
	}
	if i.snapshotFile == "" {
		return nil, nil
	}
	_, state, err := snapshot.ReadFile(i.snapshotFile, i.identityFile)
	if errors.Is(err, snapshot.ErrNeedsIdentity) {
		return nil, fmt.Errorf("%w: name the file of its private key with -identity", err)
	}
	return state, err
}

func (i *initRun) writeAll(m machine, id enrol.Identity, admin []byte, state *store.Snapshot) (err error) {
	var written changes
	defer func() {
		if err != nil {
			written.revert()
		}
	}()
	commit, err := written.write(i.place, m, id)
	if err != nil {
		return err
	}
	if err := written.create(filepath.Join(i.dir, config.AdminFile), admin, 0o600); err != nil {
		return err
	}
	if state != nil {
		if err := cluster.Seed(i.dataDir, state, i.snapshotFile); err != nil {
			return err
		}
		raft := filepath.Join(i.dataDir, "raft")
		written.undo = append(written.undo, func() { _ = os.RemoveAll(raft) })
		if err := inheritOwner(raft); err != nil {
			return err
		}
	}
	commit()
	return nil
}

// adminEnv returns a shell's settings for the commands of Muster, Consul and Nomad.
func adminEnv(c *config.Config, token acl.Secret) []byte {
	text := []byte("# Read this into a shell with `.`, on any machine of the cluster. The token may do everything.\n")
	export := func(name, value string) { text = fmt.Appendf(text, "export %s=%s\n", name, shell.Quote(value)) }
	if len(c.HTTPAddrs) > 0 {
		export("CONSUL_HTTP_ADDR", "http://"+c.HTTPAddrs[0].String())
	}
	export("CONSUL_HTTP_TOKEN", token.Reveal())
	s := c.Scheduler
	switch {
	case s == nil:
		return text
	case s.PlainAddrs != nil:
		export("NOMAD_ADDR", "http://"+s.PlainAddrs[0].String())
	case s.HTTPS:
		export("NOMAD_ADDR", "https://"+s.HTTPAdvertise)
		export("NOMAD_CACERT", filepath.Join(c.DataDir, enrol.CAFile))
	default:
		export("NOMAD_ADDR", "http://"+s.HTTPAdvertise)
	}
	export("NOMAD_TOKEN", token.Reveal())
	return text
}
