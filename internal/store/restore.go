package store

// A restoreHook changes a state that is about to be restored.
type restoreHook struct {
	level Level
	run   func(*Tx)
}

var restoreHooks []restoreHook

// OnRestore has run change each state of at least that level that an operator restores. Only the
// leader runs it, before it installs the state, and with no time in the Tx. Call it from init.
func OnRestore(level Level, run func(*Tx)) {
	restoreHooks = append(restoreHooks, restoreHook{level, run})
}

func (s *Snapshot) runRestoreHooks() {
	tx := &Tx{Snapshot: s, dirty: make([]bool, len(s.trees))}
	for _, hook := range restoreHooks {
		if hook.level <= s.Level {
			hook.run(tx)
		}
	}
}
