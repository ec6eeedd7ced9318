package provider

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"muster/internal/lib/wait"
)

// This file has what CSI volumes and dynamic host volumes share.

type capability struct {
	AccessMode     string `tfsdk:"access_mode"`
	AttachmentMode string `tfsdk:"attachment_mode"`
}

func capabilityAttributes(accessModes, attachmentModes []string) attributes {
	return attributes{"access_mode": requiredChoice(accessModes...), "attachment_mode": requiredChoice(attachmentModes...)}
}

type capacityRange struct {
	CapacityMin string `tfsdk:"capacity_min"`
	CapacityMax string `tfsdk:"capacity_max"`
}

func (c *capacityRange) keepSpelling(old capacityRange) {
	keepEqual(sizeOf, &c.CapacityMin, old.CapacityMin)
	keepEqual(sizeOf, &c.CapacityMax, old.CapacityMax)
}

// releaseTimeout is how long a volume may stay in use after the job that mounted it has been destroyed.
const releaseTimeout = time.Minute

// deleteVolume repeats a deletion while the volume is in use, since a node releases it some time after its job has stopped.
func (s site) deleteVolume(target string) error {
	deadline := time.Now().Add(releaseTimeout)
	pause := wait.NewBackoff(100*time.Millisecond, 2*time.Second)
	for {
		err := s.delete(target)
		inUse := hasStatus(err, http.StatusConflict) && strings.Contains(err.Error(), "is in use")
		if !inUse || time.Now().After(deadline) || !pause.Sleep(s.ctx) {
			return err
		}
	}
}

// protectData is the protection of a volume that a plugin has created. The order to delete is taken from the state,
// so that it has been applied before the run that acts on it.
func protectData(name string, deleteOnDestroy bool) string {
	if deleteOnDestroy {
		return ""
	}
	return fmt.Sprintf("destroying or replacing the volume %q would delete its data\n"+
		"to delete it: first apply delete_on_destroy = true, with no change that replaces it\n"+
		"to keep it: take it out of the state, with a removed block or `state rm`", name)
}
