package scheduler

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"pgregory.net/rapid"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

var (
	putCSIVolume = store.NewCommand("test-put-csi-volume", func(tx *store.Tx, v state.CSIVolume) (struct{}, error) {
		state.CSIVolumes.Put(tx, &v)
		return struct{}{}, nil
	})
	deleteVolumeClaims = store.NewCommand("test-delete-volume-claims", func(tx *store.Tx, _ struct{}) (struct{}, error) {
		for _, c := range slices.Collect(state.HostVolumeClaims.Scan(tx.Snapshot, "")) {
			state.HostVolumeClaims.Delete(tx, c.ID)
		}
		return struct{}{}, nil
	})
)

const maxCSIVolumes = 2 // on one node

func withCSIPlugin(n *api.Node) {
	n.CSINodePlugins = map[string]*api.CSIInfo{"disks": {Healthy: true, NodeInfo: &api.CSINodeInfo{MaxVolumes: maxCSIVolumes}}}
}

func csiVolume(source string, mode api.CSIVolumeAccessMode, readOnly bool) string {
	return block(`volume "disk"`, `type = "csi"`, `attachment_mode = "file-system"`, fmt.Sprintf("source = %q\naccess_mode = %q\nread_only = %v", source, mode, readOnly))
}

// As in TestNoNodeIsOverCommittedInDevicesOrCores, plans are overtaken before they are committed, and nodes go silent.
func TestNoNodeIsOverCommittedInVolumes(t *testing.T) {
	const multi = api.CSIVolumeAccessModeMultiNodeMultiWriter
	sources := []string{"v0", "v1", "v2", "v3"}
	placed := 0
	rapid.Check(t, func(r *rapid.T) {
		f := newFixture(t)
		anyNode := rapid.SampledFrom([]string{"a", "b"})
		offer := func(name string) {
			apply(f, putNode, node(name, withCSIPlugin))
			f.addVolume(name, "data", jobspec.SingleWriter)
		}
		offer("a")
		offer("b")
		for _, id := range sources {
			apply(f, putCSIVolume, state.CSIVolume{
				CSIRef: state.CSIRef{Namespace: api.DefaultNamespace, ID: id}, CSIStorage: state.CSIStorage{PluginID: "disks", ExternalID: id},
				Capabilities: []nodeapi.CSIUsage{{AccessMode: multi, AttachmentMode: api.CSIVolumeAttachmentModeFilesystem}},
			})
		}
		headers := map[string]string{"low": "priority = 10", "usual": "", "other": "", "more": "", "agent": `type = "system"`}
		var plans []*plan
		submit := func(r *rapid.T) {
			id := rapid.SampledFrom([]string{"low", "usual", "other", "more", "agent"}).Draw(r, "job")
			mode := rapid.SampledFrom([]api.CSIVolumeAccessMode{multi, api.CSIVolumeAccessModeSingleNodeWriter, api.CSIVolumeAccessModeMultiNodeSingleWriter}).Draw(r, "mode")
			group := task(rapid.SampledFrom([]string{"one", "two"}).Draw(r, "command"), 200, 10) +
				csiVolume(rapid.SampledFrom(sources).Draw(r, "source"), mode, rapid.Bool().Draw(r, "read-only")) +
				rapid.SampledFrom([]string{"", dataVolume(), dataVolume("sticky = true")}).Draw(r, "host volume") +
				rapid.SampledFrom([]string{"", disconnect(anHour)}).Draw(r, "disconnect")
			if id != "agent" && mode == multi {
				group += count(rapid.IntRange(0, 3).Draw(r, "count"))
			}
			plans = append(plans, f.plan(f.submit(id, headers[id], group), rapid.Byte().Draw(r, "seed")))
		}
		commitOne := func(r *rapid.T) {
			if len(plans) == 0 {
				submit(r)
			}
			i := rapid.IntRange(0, len(plans)-1).Draw(r, "plan")
			p := plans[i]
			plans = slices.Delete(plans, i, i+1)
			if _, err := commit.Run(t.Context(), f, p); !errors.Is(err, errStale) {
				f.must(err)
				placed += len(p.Places)
			}
		}
		r.Repeat(map[string]func(*rapid.T){
			"submit":           submit,
			"submit another":   submit,
			"commit":           commitOne,
			"commit another":   commitOne,
			"bring back":       func(r *rapid.T) { offer(anyNode.Draw(r, "node")) },
			"silence":          func(r *rapid.T) { f.silence(anyNode.Draw(r, "node")) },
			"wait for an hour": func(*rapid.T) { f.pass(time.Hour) },
			"report": func(r *rapid.T) {
				if all := f.allocs(); len(all) > 0 {
					status := rapid.SampledFrom([]string{api.AllocClientStatusRunning, api.AllocClientStatusFailed}).Draw(r, "status")
					f.report(status, all[rapid.IntRange(0, len(all)-1).Draw(r, "allocation")])
				}
			},
			"": func(r *rapid.T) { checkVolumes(r, f) },
		})
	})
	if placed == 0 {
		t.Error("nothing was placed")
	}
}

// checkVolumes works out from the allocations' jobs who uses each volume.
func checkVolumes(r *rapid.T, f *fixture) {
	hostWriters := map[string]int{}
	onNode := map[string]map[string]bool{"a": {}, "b": {}}
	users := map[string][]*api.VolumeRequest{}
	for _, a := range f.allocs() {
		volumes := a.Spec(f.store.Snapshot()).LookupTaskGroup(a.Group).Volumes
		if volumes["data"] != nil && !a.Ended() && !a.AwaitsVolumes {
			hostWriters[a.NodeID]++
		}
		if disk := volumes["disk"]; a.Active() {
			onNode[a.NodeID][disk.Source] = true
			users[disk.Source] = append(users[disk.Source], disk)
		}
	}
	for name, used := range onNode {
		if hostWriters[name] > 1 || len(used) > maxCSIVolumes {
			r.Fatalf("node %s has %d writers of its host volume, and the CSI volumes %v", name, hostWriters[name], used)
		}
	}
	for source, all := range users {
		writers := slices.DeleteFunc(slices.Clone(all), func(v *api.VolumeRequest) bool { return v.ReadOnly })
		for _, v := range all {
			alone := v.AccessMode == string(api.CSIVolumeAccessModeSingleNodeWriter)
			onlyWriter := v.AccessMode == string(api.CSIVolumeAccessModeMultiNodeSingleWriter) && !v.ReadOnly
			if alone && len(all) > 1 || onlyWriter && len(writers) > 1 {
				r.Fatalf("%s is used as %s, and has %d users of which %d write", source, v.AccessMode, len(all), len(writers))
			}
		}
	}
}

func TestAnAllocationThatReturnsAndStaysKeepsItsStickyVolume(t *testing.T) {
	f := newFixture(t)
	apply(f, putNode, node("a"))
	f.addVolume("a", "data", jobspec.SingleWriter)
	original := f.run("shop", "", disconnect(anHour, reconcile("keep_original"))+dataVolume("sticky = true")+small)[0]
	apply(f, putNode, node("b"))
	f.addVolume("b", "data", jobspec.SingleWriter)
	f.silence("a")
	f.settle()
	f.wantActive("a:unknown")

	apply(f, deleteVolumeClaims, struct{}{})
	f.settle()
	f.wantActive("a:unknown,b:pending")
	f.comeBack(original, api.AllocClientStatusRunning)
	f.settle()
	f.wantActive("a:running")
	claims := slices.Collect(state.HostVolumeClaims.Scan(f.store.Snapshot(), ""))
	if len(claims) != 1 || claims[0].VolumeID != "a-data" || claims[0].AllocID != original.ID {
		t.Errorf("there are %d claims, and the first is %+v", len(claims), claims[0])
	}
}

func TestTheDiskOfAnAllocationThatReturnsIsKeptOnlyIfItLoses(t *testing.T) {
	for strategy, want := range map[string]nodeapi.DiskOrder{"keep_original": "", "keep_replacement": nodeapi.KeepDisk} {
		f, original := cutOff(t, "", disconnect(anHour, reconcile(strategy))+block("ephemeral_disk", "migrate = true")+small)
		replacement := f.settle().Places[0]
		apply(f, state.SettleDisk, state.DiskReport{NodeID: "b", AllocID: replacement.ID})
		f.report(api.AllocClientStatusRunning, replacement)
		f.comeBack(original, api.AllocClientStatusRunning)
		f.settle()
		if got := state.Allocs.Get(f.store.Snapshot(), original.ID).DiskOrder(); got != want {
			t.Errorf("with %s, the original's disk has the order %q, want %q", strategy, got, want)
		}
	}
}
