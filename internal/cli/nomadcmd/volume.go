package nomadcmd

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
	"muster/internal/nomad/volumespec"
)

const (
	csiType  = api.CSIVolumeTypeCSI
	hostType = api.CSIVolumeTypeHost
)

const volumeFileHelp = "FILE, or - for standard input, holds a volume specification in HCL or JSON. If the volume exists, it is updated."

var volumeCommand = &command.Command{
	Name:    "volume",
	Summary: "Manage volumes",
	Sub: []*command.Command{
		{
			Name:     "create",
			Args:     "FILE",
			Summary:  "Create or update a volume with a plugin",
			Help:     volumeFileHelp,
			Examples: []string{"volume.hcl"},
			Reach:    command.Scheduler,
			Setup:    withFlags(verbose|detach, sendVolume(createHostVolume, createCSIVolume)),
		},
		{
			Name:     "register",
			Args:     "FILE",
			Summary:  "Register or update a volume that is there already",
			Help:     volumeFileHelp,
			Examples: []string{"volume.hcl"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, sendVolume(registerHostVolume, registerCSIVolume)),
		},
		{
			Name:     "status",
			Args:     "[ID]",
			Summary:  "Describe a volume, or list them",
			Help:     "ID may be the start of an ID, or of a host volume's name. A CSI volume's status has its claims, and why each is there.",
			Examples: []string{"", "db", "-type host 5a3e59b5"},
			Reach:    command.Scheduler,
			Setup:    withFlags(verbose|formats|paged, volumeStatus),
		},
		{
			Name:     "delete",
			Args:     "ID",
			Summary:  "Delete a volume that is not in use, and its data",
			Help:     "A CSI volume is named by its whole ID. A host volume that was registered keeps its data.",
			Examples: []string{"db", "-type host 5a3e59b5"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, deleteVolume),
		},
		{
			Name:     "deregister",
			Args:     "ID",
			Summary:  "Forget a CSI volume that is not in use, and keep its data",
			Examples: []string{"db"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, deregisterVolume),
		},
		{
			Name:     "detach",
			Args:     "ID NODE",
			Summary:  "End a node's claims on a CSI volume",
			Help:     "If the node is down, first make sure that the machine is off: another node may write to the volume at once.",
			Examples: []string{"db f4c2"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, detachVolume),
		},
		{
			Name:     "init",
			Args:     "[FILE]",
			Summary:  "Write an example volume specification, by default volume.hcl",
			Examples: []string{"", "-type host"},
			Setup:    withFlags(noShared, initVolume),
		},
		volumeSnapshotCommand,
		volumeClaimCommand,
	},
}

// declareVolumeType declares -type, whose value is preset until the flag is given.
func declareVolumeType(f *command.Flags, preset, usage string) *string {
	kind := new(preset)
	f.Func("type", usage, func(given string) error {
		if given != csiType && given != hostType {
			return errors.New("want csi or host")
		}
		*kind = given
		return nil
	})
	return kind
}

const csiByDefault = "The volume's type, `csi|host` (default csi)"

// sendVolume returns the setup of a command that reads a specification and sends it.
func sendVolume(host func(*call, *api.HostVolume) error, csi func(*call, *api.CSIVolume) error) setup {
	return func(f *command.Flags) action {
		id := f.String("id", "", "Update the host volume whose `ID` starts with this")
		return func(c *call) error {
			text, err := c.file(c.Arg(0))
			if err != nil {
				return err
			}
			spec, err := volumespec.Parse(c.Arg(0), []byte(text))
			if err != nil {
				return err
			}
			for _, warning := range spec.Warnings {
				c.warn(warning)
			}
			if err := needs(f, spec.Host != nil, "a host volume: a CSI volume's ID is in its file", "id"); err != nil {
				return err
			}
			if spec.CSI != nil {
				return csi(c, spec.CSI)
			}
			if err := c.targetHostVolume(spec.Host, *id); err != nil {
				return err
			}
			return host(c, spec.Host)
		}
	}
}

func volumeStatus(f *command.Flags) action {
	kind := declareVolumeType(f, "", "Show only volumes of this type, `csi|host`")
	node := f.String("node", "", "List only the volumes of the node whose `ID` starts with this")
	pool := f.String("node-pool", "", "List only the host volumes of this node `pool`")
	short := f.Bool("short", false, "Leave out a volume's capabilities, claims and allocations")
	return func(c *call) (err error) {
		one := c.Arg(0) != ""
		err = cmp.Or(
			needs(f, one, "a volume's ID", "short"),
			needs(f, !one, "a list, and so no ID", append([]string{"node", "node-pool"}, pageFlags...)...),
			needs(f, *kind == hostType, "-type host", "node-pool"),
			needs(f, one || *kind != "", "-type, since the two types have different fields", append([]string{"json", "t"}, pageFlags...)...),
		)
		if err != nil {
			return err
		}
		if one {
			return describeVolume(c, *kind, *short)
		}
		asked := api.HostVolumeListRequest{NodePool: *pool}
		if *node != "" {
			if asked.NodeID, err = c.nodeID(*node); err != nil {
				return err
			}
		}
		return listVolumes(c, *kind, asked)
	}
}

func listVolumes(c *call, kind string, asked api.HostVolumeListRequest) error {
	if kind == hostType {
		return listHostVolumes(c, asked)
	}
	var hostErr error
	if kind == "" {
		c.Printf("Dynamic Host Volumes\n")
		hostErr = listHostVolumes(c, asked)
		c.heading("Container Storage Interface")
	}
	err := listCSIVolumes(c, asked.NodeID)
	if err == nil && c.verbose && !c.formatted() && asked.NodeID == "" {
		printProviderVolumes(c)
	}
	return errors.Join(hostErr, err)
}

// describeVolume prints the volume that the first argument names. With no type, CSI volumes come first.
func describeVolume(c *call, kind string, short bool) error {
	switch kind {
	case hostType:
		return describeHostVolume(c, short)
	case csiType:
		return describeCSIVolume(c, short)
	}
	var refusal error
	for _, describe := range []func(*call, bool) error{describeCSIVolume, describeHostVolume} {
		err := describe(c, short)
		if statusOf(err) == http.StatusForbidden {
			refusal = cmp.Or(refusal, err)
		} else if !errors.Is(err, errNoMatch) {
			return err
		}
	}
	return cmp.Or(refusal, fmt.Errorf("no volume with prefix or ID %q %w", c.Arg(0), errNoMatch))
}

func deleteVolume(f *command.Flags) action {
	kind := declareVolumeType(f, csiType, csiByDefault)
	force := f.Bool("force", false, "Forget a host volume even if its node cannot delete the data")
	readSecrets := declareSecrets(f)
	return func(c *call) error {
		secrets, err := readSecrets()
		if err := cmp.Or(err, needs(f, *kind == hostType, "-type host", "force"), needs(f, *kind == csiType, "a CSI volume", "secret")); err != nil {
			return err
		}
		if *kind == hostType {
			return deleteHostVolume(c, *force)
		}
		return deleteCSIVolume(secrets)(c)
	}
}

func initVolume(f *command.Flags) action {
	kind := declareVolumeType(f, csiType, csiByDefault)
	asJSON := f.Bool("json", false, "Write JSON, by default to volume.json")
	return func(c *call) error {
		path, examples := "volume.hcl", map[string]string{csiType: exampleCSIVolume, hostType: exampleHostVolume}
		if *asJSON {
			path, examples = "volume.json", map[string]string{csiType: exampleCSIVolumeJSON, hostType: exampleHostVolumeJSON}
		}
		path = cmp.Or(c.Arg(0), path)
		return c.printSuccess(command.CreateFile(path, []byte(examples[*kind]), 0o644), "Example volume specification written to %s", path)
	}
}
