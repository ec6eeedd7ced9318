package nomadcmd

import (
	"errors"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

var volumeSnapshotCommand = &command.Command{
	Name:    "snapshot",
	Summary: "Manage the snapshots that a storage provider keeps of CSI volumes",
	Sub: []*command.Command{
		{
			Name:     "create",
			Args:     "VOLUME NAME",
			Summary:  "Take a snapshot of a volume",
			Examples: []string{"db monday"},
			Reach:    command.Scheduler,
			Setup:    withFlags(verbose, createVolumeSnapshot),
		},
		{
			Name:     "list",
			Summary:  "List the snapshots of a plugin's provider",
			Examples: []string{"-plugin disks"},
			Reach:    command.Scheduler,
			Setup:    withFlags(verbose|formats, listVolumeSnapshots),
		},
		{
			Name:     "delete",
			Args:     "PLUGIN SNAPSHOT",
			Summary:  "Delete a snapshot",
			Examples: []string{"disks snap-0a1b2c"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, deleteVolumeSnapshot),
		},
	},
}

// The provider's IDs are printed whole, since no command takes the start of one.
func volumeSnapshotView(c *call) view[*api.CSISnapshot] {
	return view[*api.CSISnapshot]{
		empty:  "No snapshots",
		header: "Snapshot ID|Volume ID|Size|Create Time|Ready?",
		row: func(s *api.CSISnapshot) row {
			return row{s.ID, s.ExternalSourceVolumeID, bytesText(s.SizeBytes), time.Unix(s.CreateTime, 0), s.IsReady}
		},
	}.with(c.verbose, 5, "Plugin ID", func(s *api.CSISnapshot) any { return s.PluginID })
}

func createVolumeSnapshot(f *command.Flags) action {
	readSecrets := declareSecrets(f)
	parameters := f.Map("parameter", "A parameter for the CSI plugin")
	return onCSIVolume(func(c *call, id string) error {
		secrets, err := readSecrets()
		if err != nil {
			return err
		}
		reply, _, err := c.api.CSIVolumes().CreateSnapshot(&api.CSISnapshot{SourceVolumeID: id, Name: c.Arg(1), Secrets: secrets, Parameters: parameters}, nil)
		if err == nil {
			volumeSnapshotView(c).print(c, reply.Snapshots)
		}
		return err
	})
}

func listVolumeSnapshots(f *command.Flags) action {
	var asked api.CSISnapshotListRequest
	f.StringVar(&asked.PluginID, "plugin", "", "The plugin's `ID`, or the start of it")
	declarePage(f, &asked.QueryOptions)
	readSecrets := declareSecrets(f)
	return func(c *call) (err error) {
		if asked.PluginID == "" {
			return errors.New("-plugin is missing")
		}
		if asked.Secrets, err = readSecrets(); err != nil {
			return err
		}
		if asked.PluginID, err = c.pluginID(asked.PluginID); err != nil {
			return err
		}
		return volumeSnapshotView(c).list(c, func(*api.QueryOptions) ([]*api.CSISnapshot, *api.QueryMeta, error) {
			reply, _, err := c.api.CSIVolumes().ListSnapshotsOpts(&asked)
			if err != nil {
				return nil, nil, err
			}
			return reply.Snapshots, &api.QueryMeta{NextToken: reply.NextToken}, nil
		})
	}
}

func deleteVolumeSnapshot(f *command.Flags) action {
	readSecrets := declareSecrets(f)
	return func(c *call) error {
		secrets, err := readSecrets()
		if err != nil {
			return err
		}
		err = c.api.CSIVolumes().DeleteSnapshot(&api.CSISnapshot{PluginID: c.Arg(0), ID: c.Arg(1), Secrets: secrets}, nil)
		return c.printSuccess(err, "Successfully deleted snapshot %q!", c.Arg(1))
	}
}
