package store

// A restoreHook changes a state that is about to be restored.
type restoreHook struct {
	level Level
	run   func(tx *Tx, current *Snapshot)
}

var restoreHooks []restoreHook

// OnRestore has run change each state of at least that level that an operator restores. Only the
// leader runs it, before it installs the state, with the state that it replaces and no time in the Tx. Call it from init.
func OnRestore(level Level, run func(tx *Tx, current *Snapshot)) {
	restoreHooks = append(restoreHooks, restoreHook{level, run})
}

func (s *Snapshot) runRestoreHooks(current *Snapshot) {
	tx := &Tx{Snapshot: s, dirty: make([]bool, len(s.trees))}
	for _, hook := range restoreHooks {
		if hook.level <= s.Level {
			hook.run(tx, current)
		}
	}
}
