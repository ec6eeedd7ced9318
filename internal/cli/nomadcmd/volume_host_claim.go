package nomadcmd

import (
	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
)

type volumeClaim = api.TaskGroupHostVolumeClaim

var volumeClaimCommand = &command.Command{
	Name:    "claim",
	Summary: "Manage the claims that tie allocations to sticky host volumes",
	Sub: []*command.Command{
		{
			Name:     "list",
			Summary:  "List the claims on sticky host volumes",
			Examples: []string{"-job postgres"},
			Reach:    command.Scheduler,
			Setup:    withFlags(verbose|formats|paged, listVolumeClaims),
		},
		{
			Name:     "delete",
			Args:     "ID",
			Summary:  "Delete a claim, so that the next allocation may get another volume",
			Examples: []string{"390d718c"},
			Reach:    command.Scheduler,
			Setup:    withFlags(confirms, deleteVolumeClaim),
		},
	},
}

func volumeClaimView(c *call) view[*volumeClaim] {
	return view[*volumeClaim]{
		empty:  "No volume claims found",
		header: "ID|Namespace|Job ID|Task Group|Alloc ID|Volume ID|Volume Name",
		row: func(v *volumeClaim) row {
			return row{c.id(v.ID), v.Namespace, v.JobID, v.TaskGroupName, c.id(v.AllocID), c.id(v.VolumeID), v.VolumeName}
		},
	}
}

func (c *call) volumeClaims(asked *api.TaskGroupHostVolumeClaimsListRequest) func(*api.QueryOptions) ([]*volumeClaim, *api.QueryMeta, error) {
	return func(q *api.QueryOptions) ([]*volumeClaim, *api.QueryMeta, error) {
		return c.api.TaskGroupHostVolumeClaims().List(asked, q)
	}
}

func listVolumeClaims(f *command.Flags) action {
	var asked api.TaskGroupHostVolumeClaimsListRequest
	f.StringVar(&asked.JobID, "job", "", "List only the claims of the job with this `ID`")
	f.StringVar(&asked.TaskGroup, "group", "", "List only the claims of groups with this `name`")
	f.StringVar(&asked.VolumeName, "volume-name", "", "List only the claims on volumes with this `name`")
	return func(c *call) error { return volumeClaimView(c).list(c, c.volumeClaims(&asked)) }
}

func deleteVolumeClaim(f *command.Flags) action {
	yes := f.Bool("y", false, "The same as -yes")
	return func(c *call) error {
		c.yes = c.yes || *yes
		id := c.Arg(0)
		if len(id) != 36 { // a whole ID needs no right to list
			idOf := func(v *volumeClaim) string { return v.ID }
			claim, err := search[*volumeClaim]{noun: "volume claim", view: volumeClaimView(c.withFullIDs()), id: idOf, fetch: c.volumeClaims(nil)}.find(c, id)
			if err != nil {
				return err
			}
			id = claim.ID
			c.useNamespace(claim.Namespace)
		}
		if err := c.confirm("Without the claim, the next allocation may get another volume, with other data. Delete it?"); err != nil {
			return err
		}
		_, err := c.api.TaskGroupHostVolumeClaims().Delete(id, nil)
		return c.printSuccess(err, "Task group host volume claim %s successfully deleted", id)
	}
}
