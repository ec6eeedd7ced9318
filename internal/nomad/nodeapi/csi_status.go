package nodeapi

import (
	"time"

	"github.com/hashicorp/nomad/api"
)

// A CSIVolumeDetail is the reply for one CSI volume: Nomad's, with what Muster adds.
type CSIVolumeDetail struct {
	*api.CSIVolume
	Claims []CSIClaimStatus
	// Deleting is set while the provider deletes the volume, and stays so if the leader changes meanwhile.
	Deleting bool
}

// A CSIClaimStatus is one allocation's claim on a volume.
type CSIClaimStatus struct {
	AllocID, NodeID, NodeName string
	CSIUsage
	State  string // attaching, attached or detaching
	Since  time.Time
	Reason string // why it is in that state and, if it is stuck, the command that ends it
}
