package client

import (
	"context"
	"path"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/client/allocdir"
)

// A payloadHook writes a dispatched job's payload to the file that the task's dispatch_payload block names.
type payloadHook struct {
	noopHook
	task *taskRunner
}

// prestart writes the file once. A journal of an earlier release lacks PayloadWritten,
// but a download or a run of the task also shows that the file has been written.
func (h *payloadHook) prestart(context.Context, *hookScope) error {
	t := h.task
	var spec *api.Task
	var file string
	var payload []byte
	t.alloc.locked(func() {
		if !t.PayloadWritten && t.Run == 0 && t.Downloaded == 0 {
			spec = t.spec()
			file, payload = h.payload()
		}
	})
	if len(payload) == 0 {
		return nil
	}
	if err := h.write(spec, file, payload); err != nil {
		return err
	}
	t.alloc.update(func() { t.PayloadWritten = true })
	return nil
}

func (h *payloadHook) secretsLost() error {
	file, payload := h.payload()
	if len(payload) == 0 || !h.task.dir(nil).InSecrets(file) {
		return nil
	}
	return h.write(h.task.spec(), file, payload)
}

// payload returns the file's name and content, which is empty if the task gets no payload. It needs the allocation's lock.
func (h *payloadHook) payload() (file string, content []byte) {
	t := h.task
	block := t.spec().DispatchPayload
	if block == nil {
		return "", nil
	}
	return path.Join(allocdir.Local, t.env().Expand(block.File)), t.alloc.assignment.Job.Payload
}

func (h *payloadHook) write(spec *api.Task, file string, payload []byte) error {
	dir, err := h.task.ownedDir(spec)
	if err != nil {
		return err
	}
	return dir.Write(file, payload, 0o644)
}
