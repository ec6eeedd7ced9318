// Package client is the scheduler's client. It registers its node with the servers,
// runs the allocations that they assign to it, and reports their state.
//
// # How a task starts
//
//  1. Client.watchAllocations (assignments.go) follows a blocking query for the node's
//     allocations, and makes an allocation runner for each new one.
//  2. allocRunner.run (alloc_runner.go) runs the prestart step of the allocation's hooks,
//     and then starts a task runner for each task.
//  3. taskRunner.run (task_runner.go) calls taskRunner.start (task_start.go) for each run of
//     the task. That waits for the restart delay and for the tasks that the lifecycle blocks
//     put first, and runs the prestart step of the task's hooks.
//  4. taskRunner.driverTask (task_driver.go) describes the run to its driver. The driver (package
//     driver) has the supervisor (package driver/supervisor) start it, so that it outlives the agent.
//  5. taskRunner.markRunning records the start. The allocation's hooks then register the task's
//     services and watch its health, and Client.report (report.go) tells the servers.
//
// When a run ends, taskRunner.handleExit (task_restart.go) asks the restart tracker whether there
// is to be another. When the allocation ends, allocRunner.shutDown (alloc_shutdown.go) stops the
// tasks, and the poststop step of each hook runs, in reverse order.
//
// hooks.go lists the hooks in order. Each is in a file named alloc_hook_*.go or task_hook_*.go.
//
// # State and locking
//
// An allocation and its tasks share one lock. Every change goes through allocRunner.update, which
// runs the hooks' update step and queues the allocation for the journal and for the servers.
// The runners' goroutines wait for conditions on that state with allocRunner.await.
// When the agent stops they return and change nothing, and the next agent goes on from the
// journal (Client.restore).
package client
