package cli

import (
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
			Help:     "The file holds every token's secret, so only its owner may read it. An\nexisting FILE is replaced only by a snapshot that has been verified.",
			Examples: []string{"backup.snap", "-stale backup.snap"},
			Reach:    reach,
			Setup:    snapshotSave(reach),
		}, {
			Name:     "restore",
			Args:     "FILE",
			Summary:  "Replace the servers' state with a snapshot",
			Examples: []string{"backup.snap"},
			Reach:    reach,
			Setup:    command.NoFlags(snapshotRestore),
		}, {
			Name:     "inspect",
			Args:     "FILE",
			Summary:  "Verify a snapshot and describe it",
			Examples: []string{"backup.snap"},
			Setup:    snapshotInspect,
		}},
	}
}

func snapshotSave(reach command.Reach) func(*command.Flags) command.Action {
	if reach == command.Cluster {
		return command.NoFlags(func(c *command.Call) error {
			return saveSnapshot(c, func() (io.ReadCloser, error) {
				archive, _, err := c.API.Snapshot().Save(c.Query())
				return archive, err
			})
		})
	}
	return func(f *command.Flags) command.Action {
		var query nomad.QueryOptions
		f.BoolVar(&query.AllowStale, "stale", false, "Let any server answer, even one that lags behind the leader")
		return func(c *command.Call) error {
			return saveSnapshot(c, func() (io.ReadCloser, error) { return c.Nomad.Operator().Snapshot(&query) })
		}
	}
}

func saveSnapshot(c *command.Call, download func() (io.ReadCloser, error)) error {
	var meta snapshot.Meta
	err := command.WriteFile(c.Arg(0), func(file *os.File) error {
		archive, err := download()
		if err != nil {
			return err
		}
		defer archive.Close()
		if _, err := io.Copy(file, io.LimitReader(archive, snapshot.MaxSize+1)); err != nil {
			return err
		}
		meta, err = verifySnapshot(file)
		return err
	})
	if err != nil {
		return command.Failf("Error saving snapshot: %v", err)
	}
	c.Printf("Saved and verified snapshot to index %d\n", meta.Index)
	return nil
}

func verifySnapshot(file *os.File) (snapshot.Meta, error) {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return snapshot.Meta{}, err
	}
	return snapshot.Verify(file)
}

func snapshotRestore(c *command.Call) error {
	file, err := os.Open(c.Arg(0))
	if err != nil {
		return err
	}
	defer file.Close()
	if c.Nomad != nil {
		_, err = c.Nomad.Operator().SnapshotRestore(file, nil)
	} else {
		err = c.API.Snapshot().Restore(nil, file)
	}
	if err != nil {
		return command.Failf("Error restoring snapshot: %v", err)
	}
	c.Printf("Restored snapshot\n")
	return nil
}

func snapshotInspect(f *command.Flags) command.Action {
	asJSON := f.Format()
	return func(c *command.Call) error {
		file, err := os.Open(c.Arg(0))
		if err != nil {
			return err
		}
		defer file.Close()
		var tables []store.TableSize
		meta, state, unreadable := snapshot.Read(file)
		if unreadable == nil {
			tables = state.Sizes()
		} else {
			if meta, err = verifySnapshot(file); err != nil {
				return command.Failf("Error verifying snapshot: %v", err)
			}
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
	}
}
