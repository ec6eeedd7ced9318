package nomadcmd

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/hashicorp/nomad/api"
)

const exampleHostVolume = `type      = "host"
name      = "data" # what a job's volume block names as its source
plugin_id = "mkdir"

# Without node_id, the volume goes to a node of node_pool that meets the constraints.
constraint {
  attribute = "${attr.kernel.name}"
  value     = "linux"
}

# Give one block for each way in which jobs may ask for the volume.
capability {
  access_mode     = "single-node-single-writer"
  attachment_mode = "file-system"
}

# The exec driver runs tasks as nobody.
parameters {
  mode = "0700"
  uid  = 65534
  gid  = 65534
}
`

const exampleHostVolumeJSON = `{
  "type": "host",
  "name": "data",
  "plugin_id": "mkdir",
  "constraint": [{"attribute": "${attr.kernel.name}", "value": "linux"}],
  "capability": [{"access_mode": "single-node-single-writer", "attachment_mode": "file-system"}],
  "parameters": {"mode": "0700", "uid": "65534", "gid": "65534"}
}
`

// A hostVolume has the reason for its state, which only Muster sends.
type hostVolume struct {
	api.HostVolume
	StateDescription string `json:",omitempty"`
}

func hostVolumeView(c *call) view[*api.HostVolumeStub] {
	return view[*api.HostVolumeStub]{
		empty:  "No dynamic host volumes",
		header: "ID|Name|Namespace|Plugin ID|Node ID|Node Pool|State",
		row: func(v *api.HostVolumeStub) row {
			return row{c.id(v.ID), v.Name, v.Namespace, v.PluginID, c.id(v.NodeID), v.NodePool, string(v.State)}
		},
	}
}

// findHostVolume returns the one volume whose ID or name starts with prefix, and makes the call use its namespace.
// Unless byName is set, a name must be given whole.
func (c *call) findHostVolume(prefix string, byName bool) (*api.HostVolumeStub, error) {
	exactly := func(v *api.HostVolumeStub) string {
		if v.Name == prefix {
			return v.Name
		}
		return v.ID
	}
	fetch := func(q *api.QueryOptions) ([]*api.HostVolumeStub, *api.QueryMeta, error) {
		return c.api.HostVolumes().List(nil, q)
	}
	v, err := search[*api.HostVolumeStub]{noun: "host volume", view: hostVolumeView(c.withFullIDs()), id: exactly, fetch: fetch}.find(c, prefix)
	if err != nil {
		return nil, err
	}
	if !byName && !strings.HasPrefix(v.ID, strings.ToLower(prefix)) {
		return nil, fmt.Errorf("%q is not the start of a volume's ID: the volume named %s has the ID %s", prefix, v.Name, v.ID)
	}
	c.useNamespace(v.Namespace)
	return v, nil
}

// targetHostVolume applies the specification's namespace, and -id if that is not empty.
func (c *call) targetHostVolume(v *api.HostVolume, prefix string) error {
	if v.Namespace != "" {
		c.useNamespace(v.Namespace)
	}
	if prefix == "" {
		return nil
	}
	found, err := c.findHostVolume(prefix, false)
	if err != nil {
		return err
	}
	if v.ID != "" && v.ID != found.ID {
		return fmt.Errorf("-id names the volume %s, but the file names %s", found.ID, v.ID)
	}
	v.ID = found.ID
	return nil
}

func createHostVolume(c *call, v *api.HostVolume) error {
	reply, _, err := c.api.HostVolumes().Create(&api.HostVolumeCreateRequest{Volume: v}, nil)
	if err != nil {
		return err
	}
	c.warn(reply.Warnings)
	verb := "Created"
	if v.ID != "" {
		verb = "Updated"
	}
	c.Printf("%s host volume %s with ID %s\n", verb, reply.Volume.Name, reply.Volume.ID)
	if !c.detach {
		c.Printf("\n")
		printHostVolume(c, &hostVolume{HostVolume: *reply.Volume})
	}
	return nil
}

func registerHostVolume(c *call, v *api.HostVolume) error {
	reply, _, err := c.api.HostVolumes().Register(&api.HostVolumeRegisterRequest{Volume: v}, nil)
	if err != nil {
		return err
	}
	c.warn(reply.Warnings)
	c.Printf("Registered host volume %s with ID %s\n", reply.Volume.Name, reply.Volume.ID)
	return nil
}

func deleteHostVolume(c *call, force bool) (err error) {
	id := c.Arg(0)
	if len(id) != 36 { // a whole ID needs no right to list
		v, err := c.findHostVolume(id, false)
		if err != nil {
			return err
		}
		id = v.ID
	}
	_, _, err = c.api.HostVolumes().Delete(&api.HostVolumeDeleteRequest{ID: id, Force: force}, nil)
	return c.printSuccess(err, "Successfully deleted volume %q!", id)
}

func listHostVolumes(c *call, asked api.HostVolumeListRequest) error {
	return hostVolumeView(c).list(c, func(q *api.QueryOptions) ([]*api.HostVolumeStub, *api.QueryMeta, error) {
		return c.api.HostVolumes().List(&asked, q)
	})
}

func describeHostVolume(c *call, short bool) error {
	stub, err := c.findHostVolume(c.Arg(0), true)
	if err != nil {
		return err
	}
	v := new(hostVolume)
	_, err = c.api.Raw().Query("/v1/volume/host/"+url.PathEscape(stub.ID), v, nil)
	return show(c, v, err, func(c *call, v *hostVolume) {
		printHostVolume(c, v)
		if short {
			return
		}
		c.heading("Capabilities")
		c.table("Access Mode|Attachment Mode", each(v.RequestedCapabilities, func(can *api.HostVolumeCapability) row {
			return row{string(can.AccessMode), string(can.AttachmentMode)}
		}))
		c.heading("Allocations")
		allocView(c).print(c, v.Allocations)
	})
}

func printHostVolume(c *call, v *hostVolume) {
	state := string(v.State)
	if v.StateDescription != "" {
		state += ": " + v.StateDescription
	}
	c.fields("ID", v.ID, "Name", v.Name, "Namespace", v.Namespace, "Plugin ID", v.PluginID, "Node ID", v.NodeID, "Node Pool", v.NodePool,
		"Capacity", bytesText(v.CapacityBytes), "State", state, "Host Path", v.HostPath)
}
