package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/server/state"
)

// addUnevenNodes adds nodes of several sizes, in three racks.
func (f *fixture) addUnevenNodes(random *rand.Rand, count int) {
	for i := range count {
		apply(f, putNode, node(fmt.Sprint("node-", i), meta("rack", fmt.Sprint(i%3)), func(n *api.Node) {
			n.NodeResources.Cpu.CpuShares = int64(500 + 500*random.IntN(4))
			n.NodeResources.Memory.MemoryMB = int64(500 + 500*random.IntN(4))
		}))
	}
}

func TestKeptRatingsChooseAsFreshOnesDo(t *testing.T) {
	rules := []string{
		"",
		block("affinity", `attribute = "${meta.rack}"`, `value = "1"`),
		block("spread", `attribute = "${meta.rack}"`),
		block("network", block(`port "http"`, "static = 80")),
		constraint("${meta.rack}", "distinct_property", "9"),
	}
	for seed := range byte(20) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		f := newFixture(t)
		f.addUnevenNodes(random, 40)
		eval := f.submit("shop", "", count(20)+rules[int(seed)%len(rules)]+task("one", 200, 300))
		s := f.store.Snapshot()
		ref := state.JobRefOfEval(&eval)
		spec := state.GetJob(s, ref).Current(s).Spec
		p := newPlanner(newClusterView(s, schedulableNodes(s), f.now, [32]byte{seed}), ref, spec, eval)
		pl := p.placer(spec, "web")
		for step := range 150 {
			a := p.newAlloc(spec, "web", step, nil)
			pl.placing = a
			var failedOn []string
			if random.IntN(8) == 0 {
				failedOn = []string{fmt.Sprint("node-", random.IntN(40))}
			}
			got, gotChoice := pl.best(nil, failedOn)
			for _, c := range pl.candidates {
				c.rating = rating{}
			}
			want, wantChoice := pl.best(nil, failedOn)
			if got != want || gotChoice != wantChoice {
				t.Fatalf("seed %d, step %d: chose %+v, and afresh %+v", seed, step, gotChoice, wantChoice)
			}
			if len(p.Places) > 0 && random.IntN(4) == 0 {
				p.release(p.Places[random.IntN(len(p.Places))])
			} else if got != nil {
				pl.placeOn(a, got)
			}
		}
	}
}

func TestGoingOnFromTheLastJobPacksAsWellAsRandomStarts(t *testing.T) {
	// place plans a backlog in one round. It counts the nodes used, and sums the scores of the placements.
	place := func(seed byte, goOn bool) (used int, score float32) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		f := newFixture(t)
		f.addUnevenNodes(random, 300)
		var evals []api.Evaluation
		for i := range 40 {
			evals = append(evals, f.submit(fmt.Sprint("job-", i), "", count(1+random.IntN(30))+task("one", 50+random.IntN(200), 50+random.IntN(200))))
		}
		s := f.store.Snapshot()
		view := newClusterView(s, schedulableNodes(s), f.now, [32]byte{seed})
		var nodeIDs []string
		for _, eval := range evals {
			if !goOn {
				view.latest = nil
			}
			ref := state.JobRefOfEval(&eval)
			p := decide(view, ref, state.GetJob(s, ref).Current(s).Spec, eval, false).plan
			if p.Queued["web"] > 0 {
				t.Fatalf("seed %d: %s has %d allocations without a node", seed, ref.ID, p.Queued["web"])
			}
			apply(f, commit, p)
			for _, a := range p.Places {
				nodeIDs = append(nodeIDs, a.NodeID)
				score += a.Choice.Score
			}
		}
		slices.Sort(nodeIDs)
		return len(slices.Compact(nodeIDs)), score
	}
	for seed := range byte(4) {
		used, score := place(seed, true)
		usedAtRandom, scoreAtRandom := place(seed, false)
		if used > usedAtRandom || score < scoreAtRandom {
			t.Errorf("seed %d: %d nodes used and a score of %.1f; with random starts, %d and %.1f", seed, used, score, usedAtRandom, scoreAtRandom)
		}
	}
}
