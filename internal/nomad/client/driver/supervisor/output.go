//go:build linux

package supervisor

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// drainTime is how long output is awaited after a task's end, in case it passed its pipes to another process.
const drainTime = 2 * time.Second

// An output is the two pipes from a task to its logs.
type output struct {
	writeEnds []int // the task's ends
	readEnds  []*os.File
	copying   sync.WaitGroup
}

func openOutput(logs Logs, owner *syscall.Credential) (*output, error) {
	o := new(output)
	for _, log := range logs.rotators() {
		if err := o.connect(log, owner); err != nil {
			o.release()
			return nil, err
		}
	}
	return o, nil
}

func (o *output) connect(log *rotator, owner *syscall.Credential) error {
	if err := log.resume(); err != nil {
		return err
	}
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		log.close()
		return err
	}
	if owner != nil { // or the task could not open /dev/stdout
		_ = unix.Fchown(ends[1], int(owner.Uid), int(owner.Gid))
	}
	_ = unix.SetNonblock(ends[0], true)
	readEnd := os.NewFile(uintptr(ends[0]), log.prefix)
	o.writeEnds = append(o.writeEnds, ends[1])
	o.readEnds = append(o.readEnds, readEnd)
	o.copying.Go(func() { copyToLog(readEnd, log) })
	return nil
}

// release closes the supervisor's copy of the task's ends.
func (o *output) release() {
	for _, fd := range o.writeEnds {
		_ = unix.Close(fd)
	}
}

// drain returns once all that the task wrote is in its logs. A nil output has nothing to wait for.
func (o *output) drain() {
	if o == nil {
		return
	}
	for _, readEnd := range o.readEnds {
		_ = readEnd.SetReadDeadline(time.Now().Add(drainTime))
	}
	o.copying.Wait()
}

var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// copyToLog holds a buffer only while there is something to read, as most tasks are silent most of the time.
func copyToLog(readEnd *os.File, log *rotator) {
	defer log.close()
	defer readEnd.Close()
	raw, err := readEnd.SyscallConn()
	for open := true; open && err == nil; {
		err = raw.Read(func(fd uintptr) bool {
			buffer := buffers.Get().(*[64 << 10]byte)
			defer buffers.Put(buffer)
			n, err := unix.Read(int(fd), buffer[:])
			if n > 0 {
				log.write(buffer[:n])
			}
			open = n > 0 || errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR)
			return !errors.Is(err, unix.EAGAIN)
		})
	}
}
