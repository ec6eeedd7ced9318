package nomadcmd

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/cli/command"
	"muster/internal/nomad/nodeapi"
)

const exampleCSIVolume = `type      = "csi"
id        = "data"  # what a job's volume block names as its source
plugin_id = "disks" # the id in the csi_plugin block of the plugin's job

# For "volume create". For "volume register", give the provider's external_id instead.
capacity_min = "10GiB"

# Give one block for each way in which jobs may ask for the volume.
capability {
  access_mode     = "single-node-writer"
  attachment_mode = "file-system"
}

mount_options {
  fs_type = "ext4"
}

# The plugin's manual says what it takes in these.
parameters {}
secrets {}
`

const exampleCSIVolumeJSON = `{
  "type": "csi",
  "id": "data",
  "plugin_id": "disks",
  "capacity_min": "10GiB",
  "capability": [{"access_mode": "single-node-writer", "attachment_mode": "file-system"}],
  "mount_options": {"fs_type": "ext4"},
  "parameters": {},
  "secrets": {}
}
`

func csiVolumePath(id string) string { return "/v1/volume/csi/" + url.PathEscape(id) }

// declareSecrets declares -secret, and returns what reads it. Unlike the errors of other flags, its errors quote no value.
func declareSecrets(f *command.Flags) func() (api.CSISecrets, error) {
	pairs := f.List("secret", "A secret for the CSI plugin, as `key=value`")
	return func() (api.CSISecrets, error) {
		secrets := api.CSISecrets{}
		for _, pair := range *pairs {
			key, value, ok := strings.Cut(pair, "=")
			if !ok || strings.Contains(pair, ",") { // Nomad's header parts secrets with commas
				return nil, errors.New("-secret takes one key=value, with no comma")
			}
			secrets[key] = value
		}
		return secrets, nil
	}
}

// onCSIVolume returns an action on the volume whose whole ID is the first argument.
// People choose these IDs, so one is often the start of another, and a write must not guess.
func onCSIVolume(run func(c *call, id string) error) action {
	return func(c *call) error {
		id := c.Arg(0)
		if c.everyNamespace() {
			found, err := c.findCSIVolume(id)
			if err != nil {
				return err
			}
			if found.ID != id {
				return fmt.Errorf("give the volume's whole ID: %q is only the start of %q", id, found.ID)
			}
		}
		return run(c, id)
	}
}

func createCSIVolume(c *call, v *api.CSIVolume) error {
	var reply api.CSIVolumeCreateResponse
	if _, err := c.api.Raw().Write(csiVolumePath(v.ID)+"/create", api.CSIVolumeCreateRequest{Volumes: []*api.CSIVolume{v}}, &reply, nil); err != nil {
		return err
	}
	c.warn(reply.Warnings)
	for _, made := range reply.Volumes {
		c.Printf("Created external volume %s with ID %s\n", made.ExternalID, made.ID)
	}
	return nil
}

func registerCSIVolume(c *call, v *api.CSIVolume) error {
	var reply api.CSIVolumeRegisterResponse
	_, err := c.api.Raw().Write(csiVolumePath(v.ID), api.CSIVolumeRegisterRequest{Volumes: []*api.CSIVolume{v}}, &reply, nil)
	c.warn(reply.Warnings)
	return c.printSuccess(err, "Volume %q registered", v.ID)
}

func deleteCSIVolume(secrets api.CSISecrets) action {
	return onCSIVolume(func(c *call, id string) error {
		err := c.api.CSIVolumes().DeleteOpts(&api.CSIVolumeDeleteRequest{ExternalVolumeID: id, Secrets: secrets}, nil)
		if statusOf(err) == http.StatusNotFound {
			return fmt.Errorf("%w\nA CSI volume is named by its whole ID, and a host volume needs -type host", err)
		}
		return c.printSuccess(err, "Successfully deleted volume %q!", id)
	})
}

func deregisterVolume(f *command.Flags) action {
	force := f.Bool("force", false, "Drop the claims of allocations that have ended, without detaching the volume")
	return onCSIVolume(func(c *call, id string) error {
		return c.printSuccess(c.api.CSIVolumes().Deregister(id, *force, nil), "Successfully deregistered volume %q!", id)
	})
}

func detachVolume(f *command.Flags) action {
	force := f.Bool("force", false, "End the claims even if the controller cannot detach the volume")
	return onCSIVolume(func(c *call, id string) error {
		nodeID, err := c.nodeID(c.Arg(1))
		if errors.Is(err, errNoMatch) || statusOf(err) == http.StatusForbidden {
			nodeID, err = c.claimingNode(id, c.Arg(1), err)
		}
		if err != nil {
			return err
		}
		query := url.Values{"node": {nodeID}, "force": {strconv.FormatBool(*force)}}
		_, err = c.api.Raw().Delete(csiVolumePath(id)+"/detach?"+query.Encode(), nil, nil)
		return c.printSuccess(err, "Detached volume %q from node %s", id, nodeID)
	})
}

// claimingNode finds a node among a volume's claims, which outlive a purged node. If it is not exactly one of them, the error is notFound.
func (c *call) claimingNode(volumeID, prefix string, notFound error) (string, error) {
	v, err := c.csiVolume(volumeID)
	if err != nil {
		return "", err
	}
	var found nodeapi.CSIClaimStatus
	for _, claim := range v.Claims {
		if prefix == "" || !strings.HasPrefix(claim.NodeID, strings.ToLower(prefix)) {
			continue
		}
		if found.NodeID != "" && found.NodeID != claim.NodeID {
			return "", notFound
		}
		found = claim
	}
	if found.NodeID == "" {
		return "", notFound
	}
	return found.NodeID, nil
}
