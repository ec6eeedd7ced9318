package proxy

import (
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// A directSocket reads and writes a TCP socket without telling Go's scheduler of each system call, none of which blocks.
// Told of them, it wakes its monitor thread after every idle moment, which BenchmarkHTTPPair shows as a tenth of a proxy's time.
type directSocket struct {
	raw     syscall.RawConn
	in, out transfer
}

// A transfer is the one read, or the one write, that is in progress.
type transfer struct {
	mu      sync.Mutex
	trap    uintptr
	buffer  []byte
	done    int
	errno   syscall.Errno
	attempt func(fd uintptr) bool // try, kept so that no call allocates
}

// direct returns what to read and write conn by. Deadlines and Close apply to it too.
func direct(conn net.Conn) io.ReadWriter {
	socket, isTCP := conn.(*net.TCPConn)
	if !isTCP {
		return conn
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return conn
	}
	s := &directSocket{raw: raw, in: transfer{trap: syscall.SYS_READ}, out: transfer{trap: syscall.SYS_WRITE}}
	s.in.attempt = s.in.try
	s.out.attempt = s.out.try
	return s
}

// try returns false if the socket is not ready.
func (t *transfer) try(fd uintptr) bool {
	for {
		rest := t.buffer[t.done:]
		n, _, errno := syscall.RawSyscall(t.trap, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)))
		switch errno {
		case syscall.EINTR:
			continue
		case syscall.EAGAIN:
			return false
		case 0:
			t.done += int(n)
		}
		t.errno = errno
		if errno != 0 || t.trap == syscall.SYS_READ || t.done == len(t.buffer) {
			return true
		}
	}
}

func (t *transfer) run(name string, await func(func(uintptr) bool) error, buffer []byte) (int, error) {
	if len(buffer) == 0 {
		return 0, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.buffer, t.done, t.errno = buffer, 0, 0
	err := await(t.attempt)
	t.buffer = nil
	switch {
	case t.errno != 0:
		err = &net.OpError{Op: name, Net: "tcp", Err: os.NewSyscallError(name, t.errno)}
	case err == nil && t.done == 0:
		err = io.EOF
	}
	return t.done, err
}

func (s *directSocket) Read(buffer []byte) (int, error) { return s.in.run("read", s.raw.Read, buffer) }
func (s *directSocket) Write(data []byte) (int, error)  { return s.out.run("write", s.raw.Write, data) }
