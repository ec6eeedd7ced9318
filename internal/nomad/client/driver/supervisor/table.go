//go:build linux

package supervisor

import (
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// tick is the unit of the times in /proc, on every architecture.
const tick = 10 * time.Millisecond

// A Member is one process of a task.
type Member struct {
	PID int
	RSS uint64
	// User and System include the time of the children that it has waited for.
	User, System time.Duration

	parent, session int
	birth           uint64 // in ticks since boot
	dead            bool
}

func describe(pid int) Member {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return Member{dead: true}
	}
	return memberOf(p)
}

func memberOf(p procfs.Proc) Member {
	stat, err := p.Stat()
	return Member{
		PID: p.PID, RSS: uint64(stat.ResidentMemory()), parent: stat.PPID, session: stat.Session, birth: stat.Starttime,
		User: time.Duration(int(stat.UTime)+stat.CUTime) * tick, System: time.Duration(int(stat.STime)+stat.CSTime) * tick,
		dead: err != nil || stat.State == "Z" && stat.NumThreads <= 1,
	}
}

// runID returns the run that the process's environment names, or "".
func (m Member) runID() string {
	p, err := procfs.NewProc(m.PID)
	if err != nil {
		return ""
	}
	env, _ := p.Environ()
	for _, entry := range env {
		if id, ok := strings.CutPrefix(entry, marker+"="); ok {
			return id
		}
	}
	return ""
}

// A table is the machine's living processes at one time.
type table []Member

func scan() (all table) {
	procs, _ := procfs.AllProcs()
	for _, p := range procs {
		if m := memberOf(p); !m.dead {
			all = append(all, m)
		}
	}
	return all
}

// trees returns the processes that root accepts, with their descendants.
func (all table) trees(root func(Member) bool) (found []Member) {
	children := map[int][]Member{}
	for _, m := range all {
		if root(m) {
			found = append(found, m)
		} else {
			children[m.parent] = append(children[m.parent], m)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].PID]...)
	}
	return found
}

// remains returns what is left of runs whose supervisor died. Their PIDs may
// have gone to strangers since, so a session counts only if one of its members proves whose it is.
func (all table) remains(runs []Run) []Member {
	proven, sessions := map[int]bool{}, map[int]bool{}
	for _, m := range all {
		id := m.runID()
		if i := slices.IndexFunc(runs, func(r Run) bool { return r.ID == id || r.PID == m.PID && r.Birth == m.birth }); i >= 0 {
			proven[m.PID] = true
			sessions[m.session] = sessions[m.session] || m.session == runs[i].PID
		}
	}
	return all.trees(func(m Member) bool { return proven[m.PID] || sessions[m.session] })
}

// exterminate kills what find returns until it finds nothing, as those processes
// may still be forking. It gives up on any that the kernel holds for a second.
func exterminate(find func(table) []Member) {
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		victims := slices.DeleteFunc(find(scan()), func(m Member) bool { return m.PID == os.Getpid() })
		if len(victims) == 0 {
			return
		}
		for _, m := range victims {
			_ = unix.Kill(m.PID, unix.SIGKILL)
		}
	}
}
