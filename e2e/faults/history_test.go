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
	index        uint64   // the highest that a consistent read has shown
}

// neverSent reports whether err promises that the request had no effect. The model holds it to that.
func neverSent(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || strings.Contains(err.Error(), "(No cluster leader") || strings.Contains(err.Error(), "(No known")
}

// work is one client, which uses an agent picked at random for each request until ctx ends.
func (h *history) work(ctx context.Context, id int, session string) {
	var agents []*api.KV
	for _, n := range h.all() {
		agents = append(agents, n.Client(root).KV())
	}
	for serial := 0; ctx.Err() == nil; serial++ {
		unique, register := fmt.Sprint(id, "-", serial), fmt.Sprint("register/", rand.N(4))
		steps := []step{{"put", register, unique}, {"get", register, ""}, {"put", "once/" + unique, unique}, {"acquire", "lock", session}, {"release", "lock", session}}
		h.perform(agents[rand.N(len(agents))], id, steps[rand.N(len(steps))])
		time.Sleep(10 * time.Millisecond) // keeps the history short enough to check
	}
}

func (h *history) perform(kv *api.KV, client int, s step) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	h.mu.Lock()
	floor := h.index
	h.mu.Unlock()
	op, out := porcupine.Operation{ClientId: client, Input: s, Call: int64(time.Since(h.began))}, outcome{ok: true}
	write, pair := new(api.WriteOptions).WithContext(ctx), &api.KVPair{Key: s.key, Value: []byte(s.argument), Session: s.argument}
	var err error
	var meta *api.QueryMeta
	switch s.verb {
	case "put":
		_, err = kv.Put(pair, write)
	case "acquire":
		out.ok, _, err = kv.Acquire(pair, write)
	case "release":
		out.ok, _, err = kv.Release(pair, write)
	case "get":
		var pairs api.KVPairs
		pairs, meta, err = kv.List("register/", (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
		if at := slices.IndexFunc(pairs, func(p *api.KVPair) bool { return p.Key == s.key }); at >= 0 {
			out.value = string(pairs[at].Value)
		}
	}
	op.Return = int64(time.Since(h.began))
	if err != nil && (s.verb == "get" || neverSent(err)) {
		return
	} else if err != nil {
		op.Return, out.unknown = math.MaxInt64, true
	}
	op.Output = out

	h.mu.Lock()
	defer h.mu.Unlock()
	h.operations = append(h.operations, op)
	if meta != nil && meta.LastIndex < floor {
		h.t.Errorf("the index went back from %d to %d", floor, meta.LastIndex)
	} else if meta != nil {
		h.index = max(h.index, meta.LastIndex)
	}
	if err == nil && strings.HasPrefix(s.key, "once/") {
		h.acknowledged = append(h.acknowledged, s.key)
	}
}

func (h *history) written() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.acknowledged)
}
