package client

import "context"

// allocHooks returns an allocation's hooks, in the order of their set-up.
func allocHooks(a *allocRunner) []hook {
	return []hook{
		&singleWriterHook{alloc: a},
		&resourcesHook{alloc: a},
		&migrateHook{alloc: a},
		&allocDirHook{alloc: a},
		&csiVolumesHook{alloc: a},
		&networkHook{alloc: a},
		&vaultHook{alloc: a},
		&servicesHook{alloc: a},
		&consulHook{alloc: a},
		&healthWatcher{alloc: a},
		&disconnectHook{alloc: a},
	}
}

// taskHooks returns a task's hooks, in the order of their set-up.
func taskHooks(t *taskRunner) []hook {
	return []hook{
		&taskDirHook{task: t},
		&hostVolumesHook{task: t},
		&csiPluginHook{task: t},
		&csiMountsHook{task: t},
		&taskVaultHook{task: t},
		&secretsHook{task: t},
		&payloadHook{task: t},
		&artifactsHook{task: t},
		&journalHook{task: t},
		&taskAPIHook{task: t},
		&identityHook{task: t},
		&taskConsulHook{task: t},
		&templatesHook{task: t},
		&sidecarsHook{task: t},
	}
}

// A hook is one part of the set-up of an allocation or a task. It embeds noopHook, and has
// only the steps that it needs. What it must remember across a restart of the agent goes in
// allocState or taskState. These hooks are not the hook of a job's lifecycle block.
type hook interface {
	// restore is called when a new agent has read the allocation from the journal, before
	// anything runs. The allocation's lock is held. An error fails the task, or all of the allocation's.
	restore() error

	// prestart sets up, and may take as long as it needs to. It is called once before an allocation's
	// tasks start, and before each run of a task. If the agent stops half-way, the next one calls it again.
	// ctx ends when the agent stops and, for a task, when the task must not start any more.
	// An error fails the set-up: see taskRunner.handleStartError.
	prestart(ctx context.Context, scope *hookScope) error

	// resume is called in place of prestart for an allocation that an earlier agent has set up, and for
	// a task that is found running. It starts the hook's background work again, and must not disturb the task.
	resume(ctx context.Context, scope *hookScope) error

	// update is called, with the allocation's lock held, after every change to the allocation or to
	// one of its tasks. It must not block. Only an allocation's hooks have this step.
	update()

	// poststop undoes prestart, once all the allocation's tasks are dead for good. It is called even if prestart
	// failed or never ran, and again if the agent stops half-way. It logs what it cannot undo.
	poststop(ctx context.Context)

	// destroy removes what is kept until the allocation is garbage collected. Only an allocation's hooks have this step.
	destroy() error
}

// noopHook does nothing in each step.
type noopHook struct{}

func (noopHook) restore() error                             { return nil }
func (noopHook) prestart(context.Context, *hookScope) error { return nil }
func (noopHook) resume(context.Context, *hookScope) error   { return nil }
func (noopHook) update()                                    {}
func (noopHook) poststop(context.Context)                   {}
func (noopHook) destroy() error                             { return nil }
