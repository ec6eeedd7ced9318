package cpuset

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Online returns the machine's cores that are switched on.
func Online() (Set, error) {
	text, err := os.ReadFile("/sys/devices/system/cpu/online")
	if err != nil {
		return nil, err
	}
	return Parse(strings.TrimSpace(string(text)))
}

// Move keeps every thread of a process to the set. A process that has ended is no error.
func (s Set) Move(pid int) error {
	var mask unix.CPUSet
	for _, core := range s {
		mask.Set(int(core))
	}
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, thread := range threads {
		id, err := strconv.Atoi(thread.Name())
		if err == nil {
			err = unix.SchedSetaffinity(id, &mask)
		}
		if err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("move process %d to the cores %s: %w", pid, s, err)
		}
	}
	return nil
}
