package driver

// A Device is a device of the node that a task has been given.
type Device struct {
	Paths []string // its device nodes, each of which the task sees at the same path; devices may have some in common
	// NVIDIA marks a GPU. Docker gives that through the NVIDIA runtime, which reads NVIDIA_VISIBLE_DEVICES, and Podman as a CDI device.
	NVIDIA bool
}
