package template

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/route/routetest"
	"muster/internal/consul/kv"
	"muster/internal/nomad/client/allocdir"
	"muster/internal/nomad/client/consul"
)

// A keysTask renders the keys k0, k1 and so on from a real server.
type keysTask struct {
	*routetest.Server
	t      testing.TB
	set    *Set
	values []string
	token  atomic.Value // an acl.Secret
	events sync.Map     // the first word of each
}

func newKeysTask(t testing.TB, keys int, routes []route.Route) *keysTask {
	k := &keysTask{Server: routetest.New(t).Serve(routes), t: t, values: make([]string, keys)}
	k.token.Store(acl.Secret(routetest.Root))
	var text strings.Builder
	for i := range keys {
		fmt.Fprintf(&text, `{{ keyOrDefault "k%d" "" }},`, i)
	}
	spec := &api.Template{EmbeddedTmpl: new(text.String()), DestPath: new("out")}
	spec.Canonicalize()
	dir := allocdir.Task{Alloc: allocdir.Dir(t.TempDir()), Name: "t", UID: -1, GID: -1}
	if err := os.Mkdir(dir.Alloc.Path("t"), 0o700); err != nil {
		t.Fatal(err)
	}
	agent, serve := consul.InProcess(k.Router)
	go func() { _ = serve(t.Context()) }()
	k.set = &Set{
		Settings: DefaultSettings, Templates: []*api.Template{spec}, Dir: dir,
		Ready: func() {}, Changed: func([]*api.Template) {}, Sampled: func(string, Samples) {},
		EmitEvent: func(message string) { k.events.Store(strings.Fields(message)[0], true) },
		Consul: func(ctx context.Context, method, target string, body any) (consul.Reply, error) {
			return agent.Send(ctx, k.token.Load().(acl.Secret), method, target, body)
		},
	}
	return k
}

func (k *keysTask) run() {
	var running sync.WaitGroup
	k.t.Cleanup(running.Wait)
	running.Go(func() {
		if err := k.set.Run(k.t.Context()); err != nil && k.t.Context().Err() == nil {
			k.t.Error(err)
		}
	})
	k.awaitFile()
}

// put deletes the key if value is empty.
func (k *keysTask) put(i int, value string) {
	method := http.MethodPut
	if value == "" {
		method = http.MethodDelete
	}
	k.Do(routetest.Root, method, fmt.Sprint("/v1/kv/k", i), value).Want(http.StatusOK)
	k.values[i] = value
}

func (k *keysTask) await(what string, condition func() bool) {
	k.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			k.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (k *keysTask) awaitFile() {
	k.t.Helper()
	k.await("the file", func() bool {
		out, _ := k.set.Dir.Read("out")
		return string(out) == strings.Join(k.values, ",")+","
	})
}

func (k *keysTask) awaitQueries(n int) {
	k.t.Helper()
	k.await(fmt.Sprint(n, " blocking queries"), func() bool { return k.Router.Blocked() == int64(n) })
}

func keyRoutes() []route.Route { return kv.Routes(kv.Config{MaxValueSize: 1024}) }

func TestEveryChangeOfAKeyIsRenderedWithOrWithoutGroups(t *testing.T) {
	t.Parallel()
	const keys = maxGroupKeys + 2
	asConsul := slices.DeleteFunc(keyRoutes(), func(r route.Route) bool { return strings.Contains(r.Pattern, "/muster/") })
	for queries, routes := range map[int][]route.Route{2: keyRoutes(), keys: asConsul} {
		t.Run(fmt.Sprint(queries, " queries"), func(t *testing.T) {
			t.Parallel()
			k := newKeysTask(t, keys, routes)
			k.run()
			random := rand.New(rand.NewPCG(1, 2))
			for round := range 6 {
				for change := range 10 { // a few keys change often, and so also while they are being read
					k.put(random.IntN([]int{3, keys}[change%2]), []string{"", fmt.Sprint(round, change)}[random.IntN(2)])
					time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
				}
				k.awaitFile()
			}
			k.awaitQueries(queries)
		})
	}
}

func TestARefusedKeyHoldsUpNoOtherOfItsGroup(t *testing.T) {
	t.Parallel()
	k := newKeysTask(t, 3, keyRoutes())
	k.run()
	k.awaitQueries(1)
	k.token.Store(acl.Secret(k.Token(`key_prefix "" { policy = "read" } key "k0" { policy = "deny" }`)))
	k.put(1, "a")
	k.awaitFile()
	k.await("the refusal", func() bool {
		_, refused := k.events.Load("Refused:")
		return refused
	})
	k.put(2, "b")
	k.awaitFile()

	k.token.Store(acl.Secret(routetest.Root))
	k.put(0, "c")
	k.awaitFile()
}

// BenchmarkWatchedKey reports the heap, stacks and goroutines that a key adds to an agent which is also its own server.
func BenchmarkWatchedKey(b *testing.B) {
	const keys = maxInputs
	inUse := func() (bytes, goroutines float64) {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // which empties the pools
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc + stats.StackInuse), float64(runtime.NumGoroutine())
	}
	k := newKeysTask(b, keys, keyRoutes())
	for i := range keys {
		k.put(i, "value")
	}
	bytesBefore, goroutinesBefore := inUse()
	k.run()
	for b.Loop() {
		time.Sleep(2 * time.Second)
	}
	bytes, goroutines := inUse()
	b.ReportMetric((bytes-bytesBefore)/keys/1024, "KiB/key")
	b.ReportMetric((goroutines-goroutinesBefore)/keys, "goroutines/key")
	b.ReportMetric(0, "ns/op")
}
