package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
	"muster/internal/ops/snapshot"
	"muster/internal/store"
)

func snapshotCommand(reach command.Reach) *command.Command {
	return &command.Command{
		Name: "snapshot", Summary: "Back up and restore the servers' state",
		Examples: []string{"save backup.snap", "restore backup.snap"},
		Sub: []*command.Command{{
			Name:     "save",
			Args:     "FILE",
			Summary:  "Save the servers' state to a file",
			Help:     "The file holds every token's secret, so only its owner may read it. An\nexisting FILE is replaced only by a snapshot that has been verified.\n\nWith a recipient the file is encrypted here, with age, and no plain copy is written.",
			Examples: []string{"backup.snap", "-stale backup.snap", "-recipients-file=recipients.txt backup.snap.age"},
			Reach:    reach,
			Setup:    snapshotSave(reach),
		}, {
			Name:     "restore",
			Args:     "FILE",
			Summary:  "Replace the servers' state with a snapshot",
			Help:     "An encrypted FILE is decrypted here, so the private key is not sent to any agent.\nIf every server is lost, start one with `agent -restore FILE` instead.",
			Examples: []string{"-dry-run backup.snap", "backup.snap", "-identity=key.txt backup.snap.age"},
			Reach:    reach,
			Setup:    snapshotRestore,
		}, {
			Name:     "inspect",
			Args:     "FILE",
			Summary:  "Verify a snapshot and describe it",
			Examples: []string{"backup.snap", "-identity=key.txt backup.snap.age"},
			Setup:    snapshotInspect,
		}},
	}
}

func snapshotSave(reach command.Reach) func(*command.Flags) command.Action {
	return func(f *command.Flags) command.Action {
		keys := f.List("recipient", "Encrypt to this age public `key`")
		files := f.List("recipients-file", "Encrypt to the age public keys in this `file`")
		var query nomad.QueryOptions
		if reach != command.Cluster {
			f.BoolVar(&query.AllowStale, "stale", false, "Let any server answer, even one that lags behind the leader")
		}
		return func(c *command.Call) error {
			recipients, err := snapshot.Recipients(*keys, *files...)
			if err != nil {
				return command.Failf("Error saving snapshot: %v", err)
			}
			var meta snapshot.Meta
			err = command.WriteFile(c.Arg(0), func(file *os.File) error {
				archive, err := downloadSnapshot(c, &query)
				if err != nil {
					return err
				}
				defer archive.Close()
				meta, err = snapshot.Save(file, archive, recipients)
				return err
			})
			if err != nil {
				return command.Failf("Error saving snapshot: %v", err)
			}
			c.Printf("Saved and verified snapshot to index %d\n", meta.Index)
			return nil
		}
	}
}

func downloadSnapshot(c *command.Call, forNomad *nomad.QueryOptions) (io.ReadCloser, error) {
	if c.Nomad != nil {
		return c.Nomad.Operator().Snapshot(forNomad)
	}
	archive, _, err := c.API.Snapshot().Save(c.Query())
	return archive, err
}

// withArchive declares -identity, and returns an action that passes the archive in the command's FILE to use.
func withArchive(f *command.Flags, use func(c *command.Call, archive io.Reader) error) command.Action {
	identityFile := f.String("identity", "", "The `file` of an age private key, for an encrypted snapshot")
	return func(c *command.Call) error {
		file, err := os.Open(c.Arg(0))
		if err != nil {
			return err
		}
		defer file.Close()
		archive, encrypted, err := snapshot.Decrypt(file, *identityFile)
		if errors.Is(err, snapshot.ErrNeedsIdentity) {
			return command.Failf("%s is encrypted: name the file of its private key with -identity", c.Arg(0))
		} else if err != nil {
			return command.Failf("Error decrypting snapshot: %v", err)
		}
		if *identityFile != "" && !encrypted {
			c.Warnf("Warning: -identity is ignored: %s is not encrypted", c.Arg(0))
		}
		return use(c, archive)
	}
}

func snapshotRestore(f *command.Flags) command.Action {
	dryRun := f.Bool("dry-run", false, "Say what the restore would change, and change nothing")
	asJSON := f.Format()
	return withArchive(f, func(c *command.Call, archive io.Reader) (err error) {
		if *dryRun {
			return dryRunSnapshot(c, archive, *asJSON)
		}
		if f.Given("format") {
			return errors.New("-format goes with -dry-run")
		}
		if c.Nomad != nil {
			_, err = c.Nomad.Operator().SnapshotRestore(archive, nil)
		} else {
			err = c.API.Snapshot().Restore(nil, archive)
		}
		if err != nil {
			return command.Failf("Error restoring snapshot: %v", err)
		}
		c.Printf("Restored snapshot\n")
		return nil
	})
}

func snapshotInspect(f *command.Flags) command.Action {
	asJSON := f.Format()
	return withArchive(f, func(c *command.Call, archive io.Reader) error {
		var tables []store.TableSize
		var unreadable error
		meta, err := snapshot.ReadWith(archive, func(encoded io.Reader) error {
			var state *store.Snapshot
			if state, unreadable = store.Decode(encoded); unreadable == nil {
				tables = state.Sizes()
			}
			return nil
		})
		if err != nil {
			return command.Failf("Error verifying snapshot: %v", err)
		}
		if unreadable != nil {
			c.Warnf("Warning: the archive is whole, but this Muster cannot restore it: %v", unreadable)
		}
		if *asJSON {
			return c.JSON(struct {
				Meta   snapshot.Meta
				Tables []store.TableSize
			}{meta, tables})
		}
		c.Table(6, [][]string{
			{"ID", meta.ID}, {"Size", fmt.Sprint(meta.Size)}, {"Index", fmt.Sprint(meta.Index)},
			{"Term", fmt.Sprint(meta.Term)}, {"Version", fmt.Sprint(meta.Version)},
		})
		if tables != nil {
			rows := [][]string{{}, {"Table", "Rows"}}
			for _, table := range tables {
				rows = append(rows, []string{table.Name, strconv.Itoa(table.Rows)})
			}
			c.Table(6, rows)
		}
		return nil
	})
}
