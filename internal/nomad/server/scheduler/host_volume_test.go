package scheduler

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
	"muster/internal/store"
)

var putVolume = store.NewCommand("test-put-volume", func(tx *store.Tx, v state.HostVolume) (struct{}, error) {
	state.SaveHostVolume(tx, v)
	return struct{}{}, nil
})

// addVolume stores a volume that is ready in the default namespace, as edits leave it.
func (f *fixture) addVolume(node, name, mode string, edits ...func(*state.HostVolume)) {
	v := state.HostVolume{ID: node + "-" + name, Namespace: api.DefaultNamespace, Name: name, NodeID: node, Ready: true}
	v.Capabilities = []state.HostVolumeCapability{{AccessMode: mode, AttachmentMode: jobspec.FileSystem}}
	for _, edit := range edits {
		edit(&v)
	}
	apply(f, putVolume, v)
}

func dataVolume(lines ...string) string {
	return block(`volume "data"`, append(lines, `type = "host"`, `source = "data"`)...)
}

func TestDynamicHostVolumesDecidePlacement(t *testing.T) {
	const hasWriter = `host volume "data" takes a single writer, and has a writer`
	two := nodes(node("a"), node("b"))
	with := func(mode string, edits ...func(*state.HostVolume)) func(*fixture) {
		return func(f *fixture) { f.addVolume("a", "data", mode, edits...) }
	}
	static := func(names ...string) func(*api.Node) {
		return func(n *api.Node) {
			n.HostVolumes = map[string]*api.HostVolumeInfo{}
			for _, name := range names {
				n.HostVolumes[name] = &api.HostVolumeInfo{Path: "/srv"}
			}
		}
	}
	checkPlans(t, []planCase{{
		name: "only its node", nodes: two, before: with(jobspec.NodeWriter), group: count(2) + dataVolume() + small, want: summary{placed: "a,a"},
	}, {
		name: "another namespace's", before: with(jobspec.NodeWriter, func(v *state.HostVolume) { v.Namespace = "bank" }),
		group: dataVolume() + small, want: summary{queued: 1, causes: `missing host volume "data"`},
	}, {
		name: "not ready", before: with(jobspec.NodeWriter, func(v *state.HostVolume) { v.Ready = false }),
		group: dataVolume() + small, want: summary{queued: 1, causes: `host volume "data" is unavailable`},
	}, {
		name: "no writer for a reader's volume", before: with(jobspec.ReaderOnly),
		group: dataVolume() + small, want: summary{queued: 1, causes: `host volume "data" lacks the capability single-node-writer, file-system`},
	}, {
		name: "one writer", before: with(jobspec.SingleWriter), group: count(2) + dataVolume() + small, want: summary{placed: "a", queued: 1, causes: hasWriter},
	}, {
		name: "many readers", before: with(jobspec.SingleWriter), group: count(2) + dataVolume("read_only = true") + small, want: summary{placed: "a,a"},
	}, {
		name: "one writer of a static volume", nodes: nodes(node("a", static("data"))),
		before: func(f *fixture) { f.run("other", "", dataVolume()+small) },
		group:  dataVolume(`access_mode = "single-node-single-writer"`) + small, want: summary{queued: 1, causes: hasWriter},
	}, {
		name: "per_alloc, with the first missing", nodes: nodes(node("a", static("data[1]"))),
		before: func(f *fixture) { f.addVolume("a", "data[2]", jobspec.SingleWriter) },
		group:  count(3) + dataVolume("per_alloc = true") + small, want: summary{placed: "a,a", queued: 1, causes: `missing host volume "data[0]"`},
	}, {
		name: "an update stays with its volume", nodes: two,
		before: func(f *fixture) {
			f.addVolume("a", "data", jobspec.SingleWriter)
			f.run("shop", "", dataVolume()+small)
			f.addVolume("b", "data", jobspec.SingleWriter)
		},
		group: dataVolume() + task("two", 100, 100), want: summary{placed: "a", stopped: reasonUpdating},
	}})
}

func TestAStickyVolumeIsWaitedFor(t *testing.T) {
	f := newFixture(t)
	apply(f, putNode, node("a"))
	f.addVolume("a", "data", jobspec.NodeWriter)
	f.run("shop", "", dataVolume("sticky = true")+small)
	apply(f, putNode, node("b"))
	f.addVolume("b", "data", jobspec.NodeWriter)
	apply(f, putNode, node("a", func(n *api.Node) { n.Status = api.NodeStatusDown }))
	if got := f.summarize(f.plan(f.evaluate("shop"), 0)); got.placed != "" || got.queued != 1 {
		t.Fatalf("while its node is down: %+v", got)
	}
	apply(f, putNode, node("a"))
	f.addVolume("a", "data", jobspec.NodeWriter)
	if got := f.summarize(f.plan(f.evaluate("shop"), 0)); got.placed != "a" {
		t.Fatalf("once its node is back: %+v", got)
	}
}

// Plans are committed late and out of order, so that Apply has to refuse some.
func TestASingleWriterVolumeNeverHasTwoWriters(t *testing.T) {
	var handedOver, refused int
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := newFixture(t)
		for _, name := range []string{"a", "b"} {
			apply(f, putNode, node(name))
			f.addVolume(name, "data", jobspec.SingleWriter)
		}
		var plans []*plan
		awaited := map[string]bool{}
		for step := range 60 {
			live := slices.DeleteFunc(slices.Collect(state.Allocs.Scan(f.store.Snapshot(), "")), (*state.Alloc).Ended)
			switch choice := random.IntN(6); {
			case choice < 2:
				group := count(random.IntN(3)) + block("update", "max_parallel = 0") + task(fmt.Sprint(step), 10, 10) +
					dataVolume(fmt.Sprint("read_only = ", random.IntN(5) == 0), fmt.Sprint("sticky = ", random.IntN(3) == 0))
				plans = append(plans, f.plan(f.submit(fmt.Sprint("job", random.IntN(3)), "", group), byte(step)))
			case choice < 5 && len(plans) > 0:
				i := random.IntN(len(plans))
				if _, err := commit.Run(t.Context(), f, plans[i]); errors.Is(err, errStale) {
					refused++
				}
				plans = slices.Delete(plans, i, i+1)
			case len(live) > 0:
				f.report(api.AllocClientStatusComplete, live[random.IntN(len(live))])
			}
			for _, name := range []string{"a", "b"} {
				var writers, waiting int
				for _, user := range state.HostVolumeUsers(f.store.Snapshot(), name) {
					switch {
					case user.Spec(f.store.Snapshot()).TaskGroups[0].Volumes["data"].ReadOnly:
					case !user.AwaitsVolumes:
						writers++
						if awaited[user.ID] {
							handedOver++
						}
					case user.Active():
						waiting++
						awaited[user.ID] = true
					}
				}
				if writers > 1 || waiting > writers {
					t.Fatalf("seed %d, step %d: the volume on %s has %d writers, and %d wait", seed, step, name, writers, waiting)
				}
			}
		}
	}
	if handedOver == 0 || refused == 0 {
		t.Errorf("the runs are too tame: %d volumes were handed over, and %d plans refused", handedOver, refused)
	}
}

func TestADiskMigratesPastAReplacementThatNeverRan(t *testing.T) {
	f := newFixture(t)
	apply(f, putNode, node("a"))
	version := func(command string) *state.Alloc {
		p := f.plan(f.submit("shop", "", block("ephemeral_disk", "migrate = true")+block("update", "max_parallel = 0")+task(command, 10, 10)), 0)
		apply(f, commit, p)
		return state.Allocs.Get(f.store.Snapshot(), p.Places[0].ID)
	}
	order := func(a *state.Alloc) nodeapi.DiskOrder { return state.Allocs.Get(f.store.Snapshot(), a.ID).DiskOrder() }
	first, second, third := version("one"), version("two"), version("three")
	if second.DiskSource != first.ID || third.DiskSource != first.ID {
		t.Fatalf("the sources are %q and %q, want %q", second.DiskSource, third.DiskSource, first.ID)
	}
	for _, report := range []state.DiskReport{{NodeID: "a", AllocID: second.ID, Copied: true}, {NodeID: "b", AllocID: third.ID, Copied: true}} {
		if _, err := state.SettleDisk.Run(t.Context(), f, report); err == nil || order(first) != nodeapi.KeepDisk {
			t.Fatalf("%+v gave %v, and the order %q", report, err, order(first))
		}
	}
	apply(f, state.SettleDisk, state.DiskReport{NodeID: "a", AllocID: third.ID, Copied: true})
	if fourth := version("four"); order(first) != nodeapi.DeleteDisk || fourth.DiskSource != third.ID {
		t.Errorf("after the copy, the first has the order %q, and the next source is %q", order(first), fourth.DiskSource)
	}
}
