package scheduler

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"pgregory.net/rapid"

	"muster/internal/nomad/nodeapi"
	"muster/internal/nomad/server/state"
)

// withGPUs gives a node GPUs of one model, each with that many MiB. An ID that ends in ! is unhealthy.
func withGPUs(model string, memory int64, ids ...string) func(*api.Node) {
	return func(n *api.Node) {
		group := &api.NodeDeviceResource{Vendor: "nvidia", Type: "gpu", Name: model, Attributes: map[string]*api.Attribute{
			"memory": {IntVal: &memory, Unit: "MiB"}, "driver_version": {StringVal: new("550.54.15")},
		}}
		for _, id := range ids {
			id, unhealthy := strings.CutSuffix(id, "!")
			group.Instances = append(group.Instances, &api.NodeDevice{ID: id, Healthy: !unhealthy})
		}
		n.NodeResources.Devices = append(n.NodeResources.Devices, group)
	}
}

func device(name string, lines ...string) string {
	return block(fmt.Sprintf("device %q", name), lines...)
}

func using(name string, devices ...string) string {
	return block(fmt.Sprintf("task %q", name), `driver = "raw_exec"`, block("config", `command = "one"`), block("resources", append(devices, "memory = 10")...))
}

func prefer(attribute, operator, value string, weight int) string {
	return block("affinity", fmt.Sprintf("attribute = %q\noperator = %q\nvalue = %q\nweight = %d", attribute, operator, value, weight))
}

func TestWhichDevicesATaskGets(t *testing.T) {
	const memory = "${device.attr.memory}"
	for want, cases := range map[string][]string{
		"t1":    {device("gpu"), device("nvidia/gpu"), device("gpu", constraint(memory, "<", "16 GiB")), device("gpu", prefer("${device.model}", "=", "A100", -50))},
		"t1,t2": {device("gpu", count(2)), device("nvidia/gpu/T4") + device("nvidia/gpu/T4")},
		"t2": {
			device("gpu", constraint("${device.ids}", "set_contains", "t2")), device("gpu", prefer("${device.ids}", "set_contains_any", "t2,x", 50)),
			device("gpu", constraint("${device.ids}", "!=", "t1"), constraint("${device.vendor}", "=", "nvidia")),
		},
		"a1": {
			device("nvidia/gpu/A100"), device("gpu", constraint(memory, "=", "40GiB")), device("gpu", prefer(memory, ">", "17 GB", 50)),
			device("gpu", constraint("${device.model}", "regexp", "^A"), constraint("${device.attr.driver_version}", "version", ">= 535")),
		},
		"a1,t1,t2": {device("gpu") + device("nvidia/gpu/T4", count(2))},
		missingDevices: {
			device("fpga"), device("amd/gpu"), device("gpu", count(3)), device("gpu", constraint(memory, ">", "1 W")), device("gpu", constraint(memory, ">", "1")),
			device("gpu", constraint(memory, ">", "1 gig")), device("gpu", constraint("${device.attr.none}", "=", "1")),
			device("gpu", constraint("${device.ids}", "set_contains", "t1,a1")),
		},
		exhaustedDevices: {device("nvidia/gpu/A100", count(2)), device("gpu", count(2)) + device("gpu", count(2))},
	} {
		for _, devices := range cases {
			f := newFixture(t)
			apply(f, putNode, node("a", withGPUs("T4", 15360, "t1", "t2"), withGPUs("A100", 40960, "a0!", "a1")))
			p := f.plan(f.submit("shop", "", using("main", devices)), 0)
			apply(f, commit, p)
			got := f.summarize(p).causes
			for _, a := range f.allocs() {
				var ids []string
				for _, group := range a.View(f.store.Snapshot()).AllocatedResources.Tasks["main"].Devices {
					ids = append(ids, group.DeviceIDs...)
				}
				got = list(ids...)
			}
			if got != want {
				t.Errorf("got %s, want %s, for %s", got, want, devices)
			}
		}
	}
}

func TestDevices(t *testing.T) {
	one := nodes(node("a", withGPUs("T4", 1, "t1")), node("b"))
	gpu := using("main", device("gpu"))
	old := func(n *api.Node) { delete(n.Attributes, nodeapi.LevelAttribute) }
	checkPlans(t, []planCase{
		{name: "each once", nodes: one[:1], group: count(2) + gpu, want: summary{placed: "a", queued: 1, causes: exhaustedDevices}},
		{name: "a system job", nodes: one, header: `type = "system"`, group: gpu, want: summary{placed: "a"}},
		{
			name: "a system job outlasts a device's failure", nodes: one,
			before: func(f *fixture) {
				f.run("shop", `type = "system"`, gpu)
				apply(f, putNode, node("a", withGPUs("T4", 1, "t1!")))
			},
		},
		{
			name: "and an agent that starts while nvidia-smi fails", nodes: one,
			before: func(f *fixture) {
				f.run("shop", `type = "system"`, gpu)
				apply(f, putNode, node("a"))
			},
		},
		{
			name: "an old node", nodes: nodes(node("a", withGPUs("T4", 1, "t1"), old)), group: gpu,
			want: summary{queued: 1, causes: oldAgent + ": a device block needs feature level 2"},
		},
		{
			name: "an affinity chooses the node", nodes: nodes(one[0], node("b", withGPUs("A100", 1, "a1"))),
			group: using("main", device("gpu", prefer("${device.model}", "=", "A100", 10))), want: summary{placed: "b"},
		},
		{
			name: "a replacement takes its predecessor's", nodes: one, before: func(f *fixture) { f.run("shop", "", gpu) },
			group: using("next", device("gpu")), want: summary{placed: "a", stopped: reasonUpdating},
		},
		{
			name: "preemption evicts only the holder", nodes: one[:1],
			before: func(f *fixture) {
				f.run("holder", "priority = 20", gpu)
				f.run("bystander", "priority = 10", small)
			},
			header: `type = "system"`, group: gpu, want: summary{placed: "a", stopped: "evict holder"},
		},
	})
}

// As in TestNoCoreIsGivenTwice, plans are overtaken before they are committed. Here nodes also go silent.
func TestNoNodeIsOverCommittedInDevicesOrCores(t *testing.T) {
	placed := 0
	rapid.Check(t, func(r *rapid.T) {
		f := newFixture(t)
		anyNode := rapid.SampledFrom([]string{"a", "b"})
		offer := func(name string) {
			ids := rapid.SliceOfN(rapid.SampledFrom([]string{"1", "2", "3", "3!"}), 1, 4).Draw(r, "IDs")
			apply(f, putNode, node(name, withCores(0, 1, 2), withGPUs(rapid.SampledFrom([]string{"T4", "L4"}).Draw(r, "model"), 1, ids...), withGPUs("A100", 2, "4")))
		}
		offer("a")
		offer("b")
		headers := map[string]string{"low": "priority = 10", "usual": "", "other": "", "agent": `type = "system"`}
		var plans []*plan
		submit := func(r *rapid.T) {
			id := rapid.SampledFrom([]string{"low", "usual", "other", "agent"}).Draw(r, "job")
			asked := rapid.SampledFrom([]string{device("gpu"), device("gpu", count(2)), device("nvidia/gpu/A100"), device("gpu") + device("gpu")})
			group := using("main", "cores = 1", asked.Draw(r, "devices")) + rapid.SampledFrom([]string{"", disconnect(anHour)}).Draw(r, "disconnect")
			if rapid.Bool().Draw(r, "second task") {
				group += using("second", "cores = 1", asked.Draw(r, "devices"))
			}
			if id != "agent" {
				group += count(rapid.IntRange(0, 3).Draw(r, "count"))
			}
			plans = append(plans, f.plan(f.submit(id, headers[id], group), rapid.Byte().Draw(r, "seed")))
		}
		r.Repeat(map[string]func(*rapid.T){
			"submit": submit,
			"commit": func(r *rapid.T) {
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
			},
			"change a node":  func(r *rapid.T) { offer(anyNode.Draw(r, "node")) },
			"silence a node": func(r *rapid.T) { f.silence(anyNode.Draw(r, "node")) },
			"fail": func(r *rapid.T) {
				if all := f.allocs(); len(all) > 0 {
					f.report(api.AllocClientStatusFailed, all[rapid.IntRange(0, len(all)-1).Draw(r, "allocation")])
				}
			},
			"": func(r *rapid.T) {
				for _, name := range []string{"a", "b"} {
					checkCores(r, f, name)
					checkDevices(r, f, name)
				}
			},
		})
	})
	if placed == 0 {
		t.Error("nothing was placed")
	}
}

// checkDevices compares what a node's tasks are told with what they asked for, and with the node's usage.
func checkDevices(r *rapid.T, f *fixture, nodeID string) {
	s := f.store.Snapshot()
	var held []string
	for a := range state.AllocsByNode.Find(s, nodeID) {
		if !a.Active() {
			continue
		}
		for _, task := range a.Spec(s).LookupTaskGroup(a.Group).Tasks {
			want := len(held)
			for _, asked := range task.Resources.Devices {
				want += int(*asked.Count)
			}
			for _, group := range a.View(s).AllocatedResources.Tasks[task.Name].Devices {
				held = append(held, group.DeviceIDs...)
			}
			if len(held) != want {
				r.Fatalf("%s has other devices than it asked for: %v", task.Name, a.Devices)
			}
		}
	}
	slices.Sort(held)
	usage := state.UsageOf(s, nodeID)
	if len(slices.Compact(slices.Clone(held))) != len(held) || len(usage.Claims) != len(held)+len(usage.Cores()) {
		r.Fatalf("node %s has the usage %+v, and its tasks hold %v", nodeID, usage, held)
	}
}

func TestApplyRefusesADeviceThatHasFailedSinceThePlan(t *testing.T) {
	f := newFixture(t)
	apply(f, putNode, node("a", withGPUs("T4", 1, "t1")))
	p := f.plan(f.submit("shop", "", using("main", device("gpu"))), 0)
	apply(f, putNode, node("a", withGPUs("T4", 1, "t1!")))
	if _, err := commit.Run(t.Context(), f, p); !errors.Is(err, errStale) {
		t.Errorf("got %v", err)
	}
}
