package nomadcmd

import (
	"cmp"
	"fmt"

	"muster/internal/cli/command"
	"muster/internal/nomad/volumespec"
)

const volumeFileHelp = "FILE, or - for standard input, holds a volume specification in HCL or JSON. With an ID, that volume is updated."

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
			Setup:    withFlags(verbose|detach, sendVolume(createHostVolume)),
		},
		{
			Name:     "register",
			Args:     "FILE",
			Summary:  "Register or update a volume that is there already",
			Help:     volumeFileHelp,
			Examples: []string{"volume.hcl"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, sendVolume(registerHostVolume)),
		},
		{
			Name:     "status",
			Args:     "[ID]",
			Summary:  "Describe a volume, or list them",
			Help:     "ID may be the start of an ID, or of a name.",
			Examples: []string{"", "-type host 5a3e59b5"},
			Reach:    command.Scheduler,
			Setup:    withFlags(verbose|formats|paged, volumeStatus),
		},
		{
			Name:     "delete",
			Args:     "ID",
			Summary:  "Delete a volume that is not in use, with the data of one that a plugin created",
			Examples: []string{"-type host 5a3e59b5"},
			Reach:    command.Scheduler,
			Setup:    withFlags(noShared, deleteVolume),
		},
		{
			Name:     "init",
			Args:     "[FILE]",
			Summary:  "Write an example volume specification, by default volume.hcl",
			Examples: []string{"-type host"},
			Setup:    withFlags(noShared, initVolume),
		},
		volumeClaimCommand,
	},
}

// declareVolumeType declares -type, and returns what refuses a type that Muster lacks.
func declareVolumeType(f *command.Flags) (check func() error) {
	kind := f.String("type", "host", "The volume's `type`: host")
	return func() error {
		if *kind != "host" {
			return fmt.Errorf("-type must be host, not %q", *kind)
		}
		return nil
	}
}

// sendVolume returns the setup of a command that reads a specification and sends it.
func sendVolume(host func(*call, volumespec.Spec) error) setup {
	return func(f *command.Flags) action {
		id := f.String("id", "", "Update the volume whose `ID` starts with this")
		return func(c *call) error {
			text, err := c.file(c.Arg(0))
			if err != nil {
				return err
			}
			spec, err := volumespec.Parse(c.Arg(0), []byte(text))
			if err != nil {
				return err
			}
			if err := c.targetHostVolume(spec.Host, *id); err != nil {
				return err
			}
			return host(c, spec)
		}
	}
}

func volumeStatus(f *command.Flags) action {
	checkType := declareVolumeType(f)
	host := hostVolumeStatus(f)
	return func(c *call) error {
		if err := checkType(); err != nil {
			return err
		}
		return host(c)
	}
}

func deleteVolume(f *command.Flags) action {
	checkType := declareVolumeType(f)
	force := f.Bool("force", false, "Forget the volume even if its node cannot delete the data")
	return func(c *call) error {
		if err := checkType(); err != nil {
			return err
		}
		return deleteHostVolume(c, *force)
	}
}

func initVolume(f *command.Flags) action {
	checkType := declareVolumeType(f)
	asJSON := f.Bool("json", false, "Write JSON, by default to volume.json")
	return func(c *call) error {
		if err := checkType(); err != nil {
			return err
		}
		path, text := cmp.Or(c.Arg(0), "volume.hcl"), exampleHostVolume
		if *asJSON {
			path, text = cmp.Or(c.Arg(0), "volume.json"), exampleHostVolumeJSON
		}
		return c.printSuccess(command.CreateFile(path, []byte(text), 0o644), "Example volume specification written to %s", path)
	}
}
