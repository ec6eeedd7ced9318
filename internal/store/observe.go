package store

// A Change is what one command made of one row, as pointers to its table's row
// type. Before is nil for a new row, and After for a deleted one.
type Change struct{ Before, After any }

// A Commit is the changes of one command, in the order that it first made them.
type Commit struct {
	Index   uint64
	Changes []Change
}

// An Observer hears of what was published, in order. It runs on the writer's
// goroutine and holds up every write, so it must be quick and run no command.
type Observer interface {
	// Committed gives the commands that turned one snapshot into the next. Failed ones are left out.
	Committed(before, after *Snapshot, commits []Commit)
	// Replaced says that the whole state gave way to s, with no account of its rows.
	Replaced(s *Snapshot)
}

// An Observable is any Table.
type Observable interface{ treeSlot() int }

func (t *Table[R]) treeSlot() int { return t.slot }

// Observe makes o the store's one observer, of those tables. It calls o.Replaced with the state so far.
func (s *Store) Observe(o Observer, tables ...Observable) {
	s.writer.Lock()
	defer s.writer.Unlock()
	if s.observer != nil {
		panic("store: it has an observer already")
	}
	s.observer, s.observed = o, make([]bool, schema.trees)
	for _, t := range tables {
		s.observed[t.treeSlot()] = true
	}
	o.Replaced(s.Snapshot())
}

// changes reads what the latest command did to the observed trees from its undo log.
func (tx *Tx) changes(observed []bool) (changes []Change) {
	type place struct {
		slot int
		key  string
	}
	seen := map[place]bool{}
	for _, step := range tx.undo {
		if at := (place{step.slot, step.key}); observed[at.slot] && !seen[at] {
			seen[at] = true
			if after, _ := tx.trees[at.slot].Get(at.key); after != step.row {
				changes = append(changes, Change{step.row, after})
			}
		}
	}
	return changes
}
