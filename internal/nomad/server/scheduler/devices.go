package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

const (
	missingDevices   = "missing devices"
	exhaustedDevices = "devices: too few are free and healthy"
)

// deviceNeeds are the device blocks of a group's tasks. A nil deviceNeeds asks for none.
type deviceNeeds struct {
	requests []*deviceRequest
	weight   float64                    // the sum of the affinities' weights, without their signs
	offers   map[string][][]deviceOffer // caches offersOn, by node ID
}

// A deviceRequest is one device block. All its devices come from one of a node's groups of devices.
type deviceRequest struct {
	task        string
	name        jobspec.DeviceName
	count       int
	constraints []*condition
	affinities  []*affinity
}

// A deviceOffer is the devices of one group that meet a request, the best first. They are at least its count.
type deviceOffer struct {
	*deviceRequest
	devices []offeredDevice
}

type offeredDevice struct {
	state.Device
	claim    state.Claim
	healthy  bool
	affinity float64
}

func newDeviceNeeds(group *api.TaskGroup) (needs *deviceNeeds) {
	for _, task := range group.Tasks {
		for _, block := range task.Resources.Devices {
			if needs == nil {
				needs = &deviceNeeds{offers: map[string][][]deviceOffer{}}
			}
			r := &deviceRequest{task: task.Name, name: jobspec.ParseDeviceName(block.Name), count: int(*block.Count)}
			for _, c := range block.Constraints {
				r.constraints = append(r.constraints, &condition{left: c.LTarget, operator: c.Operand, right: c.RTarget})
			}
			for _, a := range block.Affinities {
				r.affinities = append(r.affinities, &affinity{condition{left: a.LTarget, operator: a.Operand, right: a.RTarget}, float64(*a.Weight)})
				needs.weight += math.Abs(float64(*a.Weight))
			}
			needs.requests = append(needs.requests, r)
		}
	}
	return needs
}

func (r *deviceRequest) offerOf(group *api.NodeDeviceResource) deviceOffer {
	offer := deviceOffer{deviceRequest: r}
	if !r.name.Matches(group) {
		return offer
	}
	for _, instance := range group.Instances {
		if slices.ContainsFunc(r.constraints, func(c *condition) bool { return !c.holdsForDevice(group, instance.ID) }) {
			continue
		}
		d := offeredDevice{Device: state.Device{Task: r.task, Vendor: group.Vendor, Type: group.Type, Model: group.Name, ID: instance.ID}, healthy: instance.Healthy}
		d.claim = d.Claim()
		for _, a := range r.affinities {
			if a.holdsForDevice(group, instance.ID) {
				d.affinity += a.weight
			}
		}
		offer.devices = append(offer.devices, d)
	}
	slices.SortStableFunc(offer.devices, func(a, b offeredDevice) int { return cmp.Compare(b.affinity, a.affinity) })
	return offer
}

// offersOn returns a node's offers for each request. The requests with the least choice come
// first, so that one which would take any device does not take the only one that suits another.
func (needs *deviceNeeds) offersOn(n *state.Node) [][]deviceOffer {
	if known, ok := needs.offers[n.ID]; ok {
		return known
	}
	all := make([][]deviceOffer, len(needs.requests))
	for i, r := range needs.requests {
		for _, group := range n.NodeResources.Devices {
			if offer := r.offerOf(group); len(offer.devices) >= r.count {
				all[i] = append(all[i], offer)
			}
		}
	}
	choice := func(offers []deviceOffer) (spare int) {
		for _, offer := range offers {
			spare += len(offer.devices) - offer.count + 1
		}
		return spare
	}
	slices.SortStableFunc(all, func(a, b []deviceOffer) int { return choice(a) - choice(b) })
	needs.offers[n.ID] = all
	return all
}

// missingOn reports whether a node lacks the devices for some request. Health does not count
// here, or a device that fails for a moment would have a system job's allocation stopped.
func (needs *deviceNeeds) missingOn(n *state.Node) bool {
	return needs != nil && len(needs.offersOn(n)[0]) == 0
}

// assign chooses free and healthy devices for every request, and scores them from -1 to 1 by the affinities.
func (needs *deviceNeeds) assign(n *state.Node, usage *state.Usage) (devices []state.Device, score float64, ok bool) {
	taken := map[state.Claim]bool{}
	for _, claim := range usage.Claims {
		taken[claim] = true
	}
	for _, offers := range needs.offersOn(n) {
		var best []offeredDevice
		for _, offer := range offers {
			if free := offer.firstFree(taken); free != nil && (best == nil || meanAffinity(free) > meanAffinity(best)) {
				best = free
			}
		}
		if best == nil {
			return nil, 0, false
		}
		score += meanAffinity(best) / max(needs.weight, 1)
		for _, d := range best {
			taken[d.claim] = true
			devices = append(devices, d.Device)
		}
	}
	return devices, score, true
}

// firstFree returns as many of the offer's devices as are asked for, or nil.
func (o deviceOffer) firstFree(taken map[state.Claim]bool) (free []offeredDevice) {
	for _, d := range o.devices {
		listedTwice := slices.ContainsFunc(free, func(other offeredDevice) bool { return other.ID == d.ID })
		if d.healthy && !taken[d.claim] && !listedTwice {
			free = append(free, d)
		}
		if len(free) == o.count {
			return free
		}
	}
	return nil
}

func meanAffinity(devices []offeredDevice) (mean float64) {
	for _, d := range devices {
		mean += d.affinity / float64(len(devices))
	}
	return mean
}

// exhaustedOn reports whether too few of a node's devices are free and healthy.
func (needs *deviceNeeds) exhaustedOn(n *state.Node, usage *state.Usage) bool {
	_, _, ok := needs.assign(n, usage)
	return !ok
}

// hasAffinities reports whether the devices have a part in a node's score.
func (needs *deviceNeeds) hasAffinities() bool { return needs != nil && needs.weight > 0 }
