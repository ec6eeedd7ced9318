//go:build faults && linux

package faults_test

import (
	"encoding/base64"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sys/unix"

	"muster/internal/agent/agenttest"
)

// What a server logs when it stands for election.
const (
	afterACrash  = "refuses connections, starting election"
	afterTimeout = "heartbeat timeout reached"
)

// hardship is how long each fault lasts: longer than the 5 s after which a follower has checked its heartbeat timeout at least once.
const hardship = 6 * time.Second

// Each case has a cluster with the default timeouts. They mostly wait, so all run at once, whatever -parallel says.
func TestOnlyACrashCausesAnElection(t *testing.T) {
	var cases sync.WaitGroup
	for name, test := range map[string]func(*testing.T){
		"a crash": crash, "a slow disk": slowDisk, "a busy core": busyCore, "a leader that freezes": briefFreezes, "a 200 ms link": distantServers,
	} {
		cases.Go(func() { t.Run(name, test) })
	}
	cases.Wait()
}

func startByDefault(t *testing.T) (*cluster, *node) {
	c := startAt(t, "127.0.0.1", "", 3, "")
	return c, c.whole()
}

// logsFromNow returns a function that gives what the servers have logged since.
func (c *cluster) logsFromNow() func() string {
	var starts []int
	for _, n := range c.servers {
		starts = append(starts, len(n.Log.String()))
	}
	return func() string {
		var all strings.Builder
		for i, n := range c.servers {
			all.WriteString(n.Log.String()[starts[i]:])
		}
		return all.String()
	}
}

func crash(t *testing.T) {
	c, leader := startByDefault(t)
	for range 2 { // the second time, one of the voters has restarted
		logs := c.logsFromNow()
		leader.Kill()
		agenttest.Eventually(t, "a write", func() bool {
			_, err := c.client.Client(root).KV().Put(&api.KVPair{Key: "after"}, nil)
			return err == nil
		})
		if log := logs(); !strings.Contains(log, afterACrash) || strings.Contains(log, afterTimeout) {
			t.Fatalf("the leader was not replaced before Raft's timeout:\n%s", log)
		}
		leader.Start()
		leader = c.whole()
		for _, n := range c.servers { // a server answers this itself once it has caught up
			agenttest.Eventually(t, n.name+" to follow", func() bool {
				_, meta, err := n.Client(root).KV().Get("after", &api.QueryOptions{AllowStale: true})
				return err == nil && (n == leader || meta.LastContact > 0)
			})
		}
	}
}

// endure has the client agent write and read during a fault, and checks that all of that works and that no server's term changes.
// Each write must take at least slowest, which shows that the fault has an effect.
func (c *cluster) endure(leader *node, slowest time.Duration, cause func()) {
	c.t.Helper()
	term := leader.term()
	logs := c.logsFromNow()
	cause()
	kv := c.client.Client(root).KV()
	for began := time.Now(); time.Since(began) < hardship; time.Sleep(50 * time.Millisecond) {
		sent := time.Now()
		value := sent.String()
		_, err := kv.Put(&api.KVPair{Key: "during", Value: []byte(value)}, nil)
		check(c.t, err)
		if took := time.Since(sent); took < slowest {
			c.t.Fatalf("a write took only %v", took)
		}
		pair, _, err := kv.Get("during", nil)
		check(c.t, err)
		if pair == nil || string(pair.Value) != value {
			c.t.Fatalf("read %v after writing %q", pair, value)
		}
	}
	for _, n := range c.servers {
		if now := n.term(); now != term {
			c.t.Errorf("%s went from term %s to %s", n.name, term, now)
		}
	}
	for _, unwanted := range []string{afterACrash, afterTimeout, "refused a connection"} {
		if strings.Contains(logs(), unwanted) {
			c.t.Errorf("a server logged %q", unwanted)
		}
	}
}

// background runs a program until the test ends.
func background(t *testing.T, program string, args ...string) *agenttest.Log {
	log := agenttest.NewLog(t)
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Stderr = log
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return log
}

// slowDisk adds half a second to each sync of every server. The log's store syncs twice for each write.
func slowDisk(t *testing.T) {
	c, leader := startByDefault(t)
	c.endure(leader, time.Second, func() {
		for _, n := range c.servers {
			log := background(t, "strace", "-f", "-o", "/dev/null", "-p", fmt.Sprint(n.PID()),
				"-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:delay_exit=500ms")
			agenttest.Eventually(t, "strace to attach", func() bool { return strings.Contains(log.String(), "attached") })
		}
	})
}

// busyCore makes all the servers share one core with eight programs that never wait.
func busyCore(t *testing.T) {
	c, leader := startByDefault(t)
	var allowed unix.CPUSet
	check(t, unix.SchedGetaffinity(0, &allowed))
	core := 0
	for !allowed.IsSet(core) {
		core++
	}
	c.endure(leader, 0, func() {
		for _, n := range c.servers {
			run(t, "taskset", "--all-tasks", "--cpu-list", "--pid", fmt.Sprint(core), fmt.Sprint(n.PID()))
		}
		for range 8 {
			background(t, "taskset", "--cpu-list", fmt.Sprint(core), "sh", "-c", "while :; do :; done")
		}
	})
}

// briefFreezes stops the leader for a second at a time, which is long enough for its followers to probe it.
func briefFreezes(t *testing.T) {
	c, leader := startByDefault(t)
	var freezing sync.WaitGroup
	defer freezing.Wait()
	c.endure(leader, 0, func() {
		freezing.Go(func() {
			for range hardship / (2 * time.Second) {
				_ = syscall.Kill(leader.PID(), syscall.SIGSTOP)
				time.Sleep(time.Second)
				_ = syscall.Kill(leader.PID(), syscall.SIGCONT)
				time.Sleep(time.Second)
			}
		})
	})
}

// distantServers delays each packet between agents by 200 ms. A write crosses the link four times.
func distantServers(t *testing.T) {
	const delay = 200 * time.Millisecond
	link := openSlowLink(t)
	key := base64.StdEncoding.EncodeToString(make([]byte, 32))
	c := startAt(t, farEnd, "", 3, fmt.Sprintf("bind_addr = %q, advertise_addr = %q, encrypt = %q", nearEnd, farEnd, key))
	c.endure(c.whole(), 4*delay, func() { link.delay.Store(int64(delay)) })
}
