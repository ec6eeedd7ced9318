//go:build faults && linux

package faults_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/hashicorp/consul/api"
)

// A step is one request on a register, whose state is its value, or on a lock, whose state is its holder.
type step struct{ verb, key, argument string }

type outcome struct {
	unknown bool
	ok      bool
	value   string
}

var model = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			byKey[op.Input.(step).key] = append(byKey[op.Input.(step).key], op)
		}
		return slices.Collect(maps.Values(byKey))
	},
	Init: func() any { return "" },
	Step: func(before, input, output any) (bool, any) {
		state, in, out := before.(string), input.(step), output.(outcome)
		succeeds, after := true, in.argument
		switch in.verb {
		case "get":
			return out.value == state, state
		case "acquire":
			succeeds = state == "" || state == in.argument
		case "release":
			succeeds, after = state == in.argument, ""
		}
		if !succeeds {
			after = state
		}
		return out.unknown || out.ok == succeeds, after
	},
}

// A history is what the clients did and saw.
type history struct {
	*cluster
	began time.Time

	mu           sync.Mutex
	operations   []porcupine.Operation
	acknowledged []string // keys that were written once and never change
	index        uint64   // the highest that a list of the registers has shown
	answered     map[readPath]int
}

// neverSent reports whether err promises that the request had no effect. The model holds it to that.
func neverSent(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || strings.Contains(err.Error(), "(No cluster leader") || strings.Contains(err.Error(), "(No known")
}

const requestTimeout = 3 * time.Second

// work is one client, which uses an agent picked at random for each request until ctx ends.
// It reads each register that it has written at once, when a server that lags is likeliest to show.
func (h *history) work(ctx context.Context, id int, session string) {
	nodes := h.all()
	var agents []*api.KV
	for _, n := range nodes {
		agents = append(agents, n.Client(root).KV())
	}
	for serial := 0; ctx.Err() == nil; serial++ {
		unique := fmt.Sprint(id, "-", serial)
		register := randomRegister()
		steps := []step{{"put", register, unique}, {"put", "once/" + unique, unique}, {"acquire", "lock", session}, {"release", "lock", session}}
		s := steps[rand.N(len(steps))]
		h.write(agents[rand.N(len(agents))], s)
		if s.key == register {
			at := rand.N(len(agents))
			h.get(agents[at], readPath{nodes[at].name, rand.N(2) == 0}, register)
		}
		time.Sleep(10 * time.Millisecond) // keeps the history short enough to check
	}
}

// readersPerAgent is more than one, so that reads arrive while an agent has another like them in flight.
const readersPerAgent = 3

// A readPath is the agent that a read was sent to, and whether it had ?consistent.
type readPath struct {
	agent      string
	consistent bool
}

// read is one client that reads the registers through n until ctx ends. Default mode is held to the same model as ?consistent:
// a leader's lease ends before another can serve.
func (h *history) read(ctx context.Context, n *node) {
	kv := n.Client(root).KV()
	for ctx.Err() == nil {
		h.get(kv, readPath{n.name, rand.N(2) == 0}, randomRegister())
		time.Sleep(rand.N(40 * time.Millisecond))
	}
}

func randomRegister() string { return fmt.Sprint("register/", rand.N(4)) }

// get reads a register, by its key or in the list of all.
func (h *history) get(kv *api.KV, path readPath, key string) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	h.mu.Lock()
	floor := h.index
	h.mu.Unlock()
	options := (&api.QueryOptions{RequireConsistent: path.consistent}).WithContext(ctx)
	op := porcupine.Operation{Input: step{"get", key, ""}, Call: int64(time.Since(h.began))}
	pairs := make(api.KVPairs, 1)
	var listed *api.QueryMeta
	var err error
	if rand.N(2) == 0 {
		pairs[0], _, err = kv.Get(key, options)
	} else {
		pairs, listed, err = kv.List("register/", options)
	}
	op.Return = int64(time.Since(h.began))
	if err != nil {
		return
	}
	var out outcome
	if at := slices.IndexFunc(pairs, func(p *api.KVPair) bool { return p != nil && p.Key == key }); at >= 0 {
		out.value = string(pairs[at].Value)
	}
	op.Output = out

	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, op)
	h.answered[path]++
	if listed == nil {
		return
	}
	if listed.LastIndex < floor {
		h.t.Errorf("the index went back from %d to %d in a read by %+v", floor, listed.LastIndex, path)
	}
	h.index = max(h.index, listed.LastIndex)
}

func (h *history) write(kv *api.KV, s step) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	op := porcupine.Operation{Input: s, Call: int64(time.Since(h.began))}
	out := outcome{ok: true}
	options := new(api.WriteOptions).WithContext(ctx)
	pair := &api.KVPair{Key: s.key, Value: []byte(s.argument), Session: s.argument}
	var err error
	switch s.verb {
	case "put":
		_, err = kv.Put(pair, options)
	case "acquire":
		out.ok, _, err = kv.Acquire(pair, options)
	case "release":
		out.ok, _, err = kv.Release(pair, options)
	}
	op.Return = int64(time.Since(h.began))
	if err != nil && neverSent(err) {
		return
	} else if err != nil {
		op.Return, out.unknown = math.MaxInt64, true
	}
	op.Output = out

	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, op)
	if err == nil && strings.HasPrefix(s.key, "once/") {
		h.acknowledged = append(h.acknowledged, s.key)
	}
}

func (h *history) written() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.acknowledged)
}
