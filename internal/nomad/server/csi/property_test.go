package csi_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/csiplugin/csitest"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/servertest"
	"muster/internal/nomad/server/state"
)

const maxVolumes = 2 // on one node

// A history is a cluster under random events, with the nodes' own record of what they have mounted.
type history struct {
	*servertest.Cluster
	t       *testing.T
	random  *rand.Rand
	mounted map[string]*state.Alloc // by ID
	lost    map[string]bool         // by node name; such a node's tasks go on
	grants  int
}

var volumeModes = map[string]api.CSIVolumeAccessMode{"one": single, "alias": single, "log": api.CSIVolumeAccessModeMultiNodeSingleWriter, "files": multi}

func pick[T any](h *history, all []T) T { return all[h.random.IntN(len(all))] }

func (h *history) submit() {
	source := pick(h, slices.Sorted(maps.Keys(volumeModes)))
	mode := pick(h, []api.CSIVolumeAccessMode{volumeModes[source], volumeModes[source], single})
	group := using(source, mode, fmt.Sprint("read_only = ", h.random.IntN(4) == 0))
	h.Run(fmt.Sprint("job", h.random.IntN(6)), "update { max_parallel = 0 }", group)
}

func (h *history) stop() {
	h.Do(root, "DELETE", fmt.Sprint("/v1/job/job", h.random.IntN(6)), nil).Want(http.StatusOK)
	h.Settle()
}

// work has one node start or stop some of its allocations.
func (h *history) work() {
	n := h.Nodes[pick(h, []string{"a", "b", "c"})]
	if h.lost[n.Name] {
		return
	}
	for a := range state.AllocsByNode.Find(h.State(), n.ID) {
		switch {
		case h.random.IntN(3) == 0:
		case a.Active():
			if _, err := claim(h.t, h.Cluster, a); err == nil {
				h.mounted[a.ID] = a
				h.grants++
			}
		case h.mounted[a.ID] != nil:
			delete(h.mounted, a.ID)
			h.Must(nodeapi.ReleaseCSIVolume(h.t.Context(), n.Link, nodeapi.CSIRelease{CSIClaimRef: refOf(a)}))
		}
	}
}

func (h *history) loseOrRegain() {
	n := h.Nodes[pick(h, []string{"a", "b", "c"})]
	if h.lost[n.Name] {
		h.Must(n.Register(h.t))
		h.Settle()
	} else {
		lose(h.Cluster, n.ID)
	}
	h.lost[n.Name] = !h.lost[n.Name]
}

// followAdvice switches off the machine of each claim that says to, and runs its command.
func (h *history) followAdvice() {
	for id := range volumeModes {
		for _, c := range detail(h.Cluster, id).Claims {
			if strings.Contains(c.Reason, "Once the machine is off, run `volume detach "+id+" "+c.NodeID) {
				maps.DeleteFunc(h.mounted, func(_ string, a *state.Alloc) bool { return a.NodeID == c.NodeID && a.CSIVolumes[0].VolumeID == id })
				h.Must(h.API.CSIVolumes().Detach(id, c.NodeID, nil))
			}
		}
	}
}

// checkWriters fails if a writer that asked to be alone has another beside it.
func (h *history) checkWriters(what string, allocs []*state.Alloc, storageOf func(volumeID string) string) {
	writers, alone := map[string]int{}, map[string]bool{}
	for _, a := range allocs {
		if use := a.CSIVolumes[0]; !use.ReadOnly {
			writers[storageOf(use.VolumeID)]++
			alone[storageOf(use.VolumeID)] = alone[storageOf(use.VolumeID)] || use.AccessMode != multi
		}
	}
	for storage, n := range writers {
		if n > 1 && alone[storage] {
			h.t.Fatalf("%s has %d %s writers", storage, n, what)
		}
	}
}

func (h *history) check() {
	// A purge ends the claims of writers that shared their volume.
	mounted := slices.DeleteFunc(slices.Collect(maps.Values(h.mounted)), func(a *state.Alloc) bool {
		return a.CSIVolumes[0].AccessMode == multi && state.Allocs.Get(h.State(), a.ID).Status == api.AllocClientStatusLost
	})
	h.checkWriters("mounted", mounted, func(id string) string { return strings.Replace(id, "alias", "one", 1) })
	active := slices.DeleteFunc(slices.Collect(state.Allocs.Scan(h.State(), "")), func(a *state.Alloc) bool { return !a.Active() })
	h.checkWriters("placed", active, func(id string) string { return id })
	for _, n := range h.Nodes {
		used := map[string]bool{}
		for _, a := range active {
			if a.NodeID == n.ID {
				used[strings.Replace(a.CSIVolumes[0].VolumeID, "alias", "one", 1)] = true
			}
		}
		if len(used) > maxVolumes {
			h.t.Fatalf("node %s has the volumes %v", n.Name, used)
		}
	}
}

func TestNoVolumeHasTwoWritersAndNoNodeTooManyVolumes(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			h := &history{Cluster: servertest.New(t), t: t, random: rand.New(rand.NewPCG(seed, 19)), mounted: map[string]*state.Alloc{}, lost: map[string]bool{}}
			for _, name := range []string{"a", "b", "c"} {
				h.AddNode(name, withPlugin(maxVolumes))
			}
			for id, mode := range volumeModes {
				v := csitest.Volume(id, mode)
				v.ExternalID = strings.Replace(id, "alias", "one", 1)
				register(h.Cluster, v)
			}
			for range 300 {
				pick(h, []func(){h.submit, h.submit, h.submit, h.stop, h.work, h.work, h.work, h.work, h.work, h.loseOrRegain, h.followAdvice})()
				h.check()
			}
			if h.grants < 20 {
				t.Errorf("only %d claims were granted", h.grants)
			}
			// Every claim ends once its job is stopped, by its node or by the command that it gives.
			for i := range 6 {
				h.Do(root, "DELETE", fmt.Sprint("/v1/job/job", i), nil).Want(http.StatusOK)
			}
			h.Await("all claims to end", func() bool {
				h.work()
				h.followAdvice()
				return !slices.ContainsFunc(slices.Collect(maps.Keys(volumeModes)), func(id string) bool { return len(detail(h.Cluster, id).Claims) > 0 })
			})
		})
	}
}
