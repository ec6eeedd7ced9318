// Package driver starts and watches the processes of tasks. A Driver is one way to do so, such as raw_exec.
package driver

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/cpuset"
	"muster/internal/nomad/client/driver/sandbox"
	"muster/internal/nomad/nodeapi"
)

var (
	// ErrTransient marks a failure to start a task that may not happen again.
	ErrTransient = errors.New("temporary failure")
	// ErrNoSuchSignal is the error for a name that no signal has.
	ErrNoSuchSignal = errors.New("not a signal, such as SIGHUP")
)

// A Driver runs tasks so that they outlive the agent. Its methods may be called at the same time.
type Driver interface {
	// Info says whether the driver works on this node.
	Info() *api.DriverInfo
	// Isolated reports whether a command in a task cannot reach the rest of the node.
	Isolated() bool
	// Inherited returns the variables that tasks get from the agent's environment.
	Inherited() map[string]string

	// Start runs a task once. If it has a run with t.ID already, it returns that.
	// The end of ctx cancels a start that takes time, and does nothing to a run that has begun.
	Start(ctx context.Context, t Task) (Process, error)
	// Recover returns a run that an earlier agent started and did not forget, over or not, or else nil.
	Recover(id string) Process
	// Prune ends and forgets every run whose ID is not in keep.
	Prune(keep map[string]bool)
	// Exec runs a command as if it were part of t, until it exits or ctx ends, and returns its exit code.
	Exec(ctx context.Context, t Task, c Command) (int, error)

	// Close leaves the tasks running. It returns once those that have StopWithAgent have ended.
	Close()
}

// A Remote is a Driver whose tasks are set up by another program, such as the Docker engine, which may have a mount namespace of its own.
type Remote interface {
	// SharesDir reports whether that program is known to find the same directory at dir as the agent does.
	// While the program is away, the error is ErrTransient.
	SharesDir(dir string) (bool, error)
}

// A Task is what a driver needs to know for one run. Nothing in it is left to interpolate.
type Task struct {
	ID        string // of the run
	Name      string
	Namespace string         // of its job
	Config    map[string]any // the job's config block, which is the driver's to read
	Env       map[string]string
	User      *User  // nil for the driver's default
	AllocDir  string // which holds the task's directory, under its Name
	Logs      Logs
	Network   Network
	Cores     cpuset.Set // that it has reserved and runs on; empty for any

	// OthersCores are those that the node's allocations have reserved. A task without Cores
	// starts elsewhere if its driver can see to that, and is moved by Process.AvoidCores in any case.
	OthersCores cpuset.Set

	KillSignal    string // empty for the driver's default
	StopWithAgent bool   // it ends when the agent does

	// Only the drivers that isolate a task read the rest.
	JobUser     string // the job's user as it is written, for a driver whose users are not the node's
	Limits      Limits
	Volumes     []Volume
	Devices     []Device
	Ports       []api.PortMapping    // the first with a label counts
	Published   []string             // the labels of the ports that docker publishes, beside those in its config
	LabelValues map[string]string    // the values that docker's extra_labels can select, by name
	Alone       bool                 // no other task of its allocation can be running when it starts
	EmitEvent   func(message string) // adds a driver message to the task's events
}

// A Network is the network that a task runs in. The zero Network is the node's.
type Network struct {
	sandbox.Network
	// A driver that writes its tasks' hosts and resolv.conf itself uses these, in place of the Files.
	Address string
	DNS     nodeapi.DNS
}

// A RunNetwork is where a run is on the network.
type RunNetwork struct {
	Namespace string // its path
	// The rest is set for a container on a network of the engine. Named says that this
	// is not the default one, and Routed that it is no bridge within the node either.
	IPv4, IPv6    netip.Addr
	Named, Routed bool
}

// Limits are what a task may use of the node.
type Limits struct {
	CPU       int64   // MHz, which set the task's weight against other tasks
	Cores     float64 // the same amount, in cores of this node
	Memory    int64   // bytes that are reserved for the task
	MemoryMax int64   // bytes at which the task is killed, or 0 for no limit
}

// A Volume is a host volume or a CSI volume, as one task mounts it.
type Volume struct {
	Source, Target string
	ReadOnly       bool
	HostToTask     bool // propagation_mode is host-to-task: the task sees what the host mounts under Source later
	// Bidirectional is HostToTask, and the host also sees what the task mounts under Target.
	Bidirectional bool
	SELinuxLabel  string // z or Z if the engine is to relabel Source
	// OfAgent says that the agent made Source for this task, so that it may be among the agent's own directories.
	OfAgent bool
	// OfPlugin says that no volume_mount asked for it: it is the directory in which a CSI plugin mounts its volumes.
	OfPlugin bool
	Device   bool // Source is a device node, which the task is to open
}

// Logs says how a task's output is kept.
type Logs struct {
	Disabled bool
	MaxFiles int
	MaxBytes int64 // of one file
}

// A Process is one run of a task.
type Process interface {
	Started() time.Time
	// Done is closed once all its processes are gone and its output is in the logs.
	Done() <-chan struct{}
	// Exit waits for Done.
	Exit() Exit
	// Signal sends a signal, such as SIGHUP, or for "" the driver's usual request to stop.
	Signal(name string) error
	// Usage measures the run's use of resources. CpuStats.TotalTicks is left to the caller, who knows the node's speed.
	Usage() *api.TaskResourceUsage
	// Network says where the run is, while it lasts.
	Network() (RunNetwork, error)
	// AvoidCores moves a run that has reserved no cores to all the node's cores but those.
	AvoidCores(reserved cpuset.Set) error
	// Forget drops what the driver keeps of a run that is over.
	Forget()
}

// An Exit is how a run ended.
type Exit struct {
	Time         time.Time
	Code, Signal int
	Lost         bool // the run ended with its supervisor or its node, and has no exit code
	OutOfMemory  bool // the kernel killed one of its processes for want of memory
}

// Succeeded reports whether the task exited by itself with code 0.
func (e Exit) Succeeded() bool { return e.Code == 0 && !e.Lost }

// A Command is run beside a task.
type Command struct {
	Args           []string
	Stdin          io.Reader // or nil; the caller ends a Read that is still waiting when Exec returns
	Stdout, Stderr io.Writer
	// Terminal, if not nil, gives the command a terminal, and delivers each new size of the terminal. All output then goes to Stdout.
	Terminal <-chan api.TerminalSize
}

// RawExecConfig is the operator's settings for raw_exec.
type RawExecConfig struct {
	Dir string // for the supervisor
	// Withheld variables of the agent are not inherited. Denied ones reach no task,
	// wherever they come from, and a * in them stands for any text.
	Withheld, Denied []string
}
