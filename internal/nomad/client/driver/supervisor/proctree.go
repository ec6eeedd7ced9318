//go:build linux

package supervisor

import "time"

// A processTree is a processTable with indexes, so that finding one run's processes does not read those of every other.
type processTree struct {
	at       time.Time
	byPID    map[int]Member
	children map[int][]Member // by parent
	sessions map[int][]Member // by session, for the sessions that runs lead
	strays   map[int][]Member // by parent, the processes in all other sessions
}

func newProcessTree(all processTable, runs []*Process) *processTree {
	t := &processTree{at: time.Now(), byPID: map[int]Member{}, children: map[int][]Member{}, sessions: map[int][]Member{}, strays: map[int][]Member{}}
	leaders := map[int]bool{}
	for _, p := range runs {
		leaders[p.PID] = true
	}
	for _, m := range all {
		t.byPID[m.PID] = m
		t.children[m.parent] = append(t.children[m.parent], m)
		if leaders[m.session] {
			t.sessions[m.session] = append(t.sessions[m.session], m)
		} else {
			t.strays[m.parent] = append(t.strays[m.parent], m)
		}
	}
	return t
}

// membersOf returns a run's processes, or nil if its first one has gone.
func (t *processTree) membersOf(p *Process) (found []Member) {
	first, alive := t.byPID[p.PID]
	if !alive || first.startTime != p.Run.Birth {
		return nil
	}
	// The run's supervisor, which may be a retired one, is the parent of its first process and of its orphans.
	supervisor := first.parent
	for _, m := range t.sessions[p.PID] {
		if m.parent == supervisor {
			found = append(found, m)
		}
	}
	for _, m := range t.strays[supervisor] {
		if m.runID() == p.ID {
			found = append(found, m)
		}
	}
	// A table that was read while PIDs were reused may hold a cycle.
	for i := 0; i < len(found) && len(found) <= len(t.byPID); i++ {
		found = append(found, t.children[found[i].PID]...)
	}
	return found
}
