package store

// A Change is one row before and after a command, as pointers to its table's row
// type. Before is nil for a new row, and After is nil for a deleted row.
type Change struct{ Before, After any }

// A Commit is the changes of one command, in the order that it first made them.
type Commit struct {
	Index   uint64
	Changes []Change
}

// An Observer is told of each published snapshot, in order. It runs on the writer's
// goroutine and holds up every write, so it must be quick and run no command.
type Observer interface {
	// Committed gives the commands that turned one snapshot into the next. Failed commands are left out.
	Committed(before, after *Snapshot, commits []Commit)
	// Replaced says that the whole state was replaced by s, as in a restore. No changes are listed.
	Replaced(s *Snapshot)
}

// An Observable is any Table.
type Observable interface{ treeSlot() int }

func (t *Table[R]) treeSlot() int { return t.slot }

// Observe makes o the store's only observer, which follows the given tables. It calls o.Replaced with the state so far.
func (s *Store) Observe(o Observer, tables ...Observable) {
	s.writer.Lock()
	defer s.writer.Unlock()
	if s.observer != nil {
		panic("store: it has an observer already")
	}
	s.observer = o
	s.observed = make([]bool, schema.trees)
	for _, t := range tables {
		s.observed[t.treeSlot()] = true
	}
	o.Replaced(s.Snapshot())
}

// changes returns what the latest command did to the observed trees. It reads the command's undo log.
func (tx *Tx) changes(observed []bool) (changes []Change) {
	type rowID struct {
		slot int
		key  string
	}
	seen := map[rowID]bool{}
	for _, record := range tx.undo {
		id := rowID{record.slot, record.key}
		if !observed[id.slot] || seen[id] {
			continue
		}
		seen[id] = true
		if after, _ := tx.trees[id.slot].Get(id.key); after != record.row {
			changes = append(changes, Change{record.row, after})
		}
	}
	return changes
}
