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
	startTime       uint64 // in ticks since boot
	dead            bool
}

func readProcess(pid int) Member {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return Member{dead: true}
	}
	return memberOf(p)
}

func memberOf(p procfs.Proc) Member {
	stat, err := p.Stat()
	return Member{
		PID: p.PID, RSS: uint64(stat.ResidentMemory()), parent: stat.PPID, session: stat.Session, startTime: stat.Starttime,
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
		if id, ok := strings.CutPrefix(entry, runIDVariable+"="); ok {
			return id
		}
	}
	return ""
}

// A processTable is the machine's living processes at one time.
type processTable []Member

func scan() processTable { return scanExcept(func(int) bool { return false }) }

// scanExcept reads nothing about the processes that skip accepts.
func scanExcept(skip func(pid int) bool) (all processTable) {
	procs, _ := procfs.AllProcs()
	for _, p := range procs {
		if skip(p.PID) {
			continue
		}
		if m := memberOf(p); !m.dead {
			all = append(all, m)
		}
	}
	return all
}

// trees returns the processes that root accepts, with their descendants.
func (all processTable) trees(root func(Member) bool) (found []Member) {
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

// leftovers returns what is left of runs whose supervisor died. Their PIDs may
// have been reused since, so a session counts only if one of its processes is known to belong to the run.
func (all processTable) leftovers(runs []Run) []Member {
	proven, sessions := map[int]bool{}, map[int]bool{}
	for _, m := range all {
		id := m.runID()
		if i := slices.IndexFunc(runs, func(r Run) bool { return r.ID == id || r.PID == m.PID && r.Birth == m.startTime }); i >= 0 {
			proven[m.PID] = true
			sessions[m.session] = sessions[m.session] || m.session == runs[i].PID
		}
	}
	return all.trees(func(m Member) bool { return proven[m.PID] || sessions[m.session] })
}

// killAll kills what find returns until it finds nothing, as those processes
// may still be forking. It gives up on any that the kernel holds for a second.
func killAll(find func() []Member) {
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		found := slices.DeleteFunc(find(), func(m Member) bool { return m.PID == os.Getpid() })
		if len(found) == 0 {
			return
		}
		for _, m := range found {
			_ = unix.Kill(m.PID, unix.SIGKILL)
		}
	}
}
