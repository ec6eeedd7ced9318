//go:build faults && linux

package faults_test

import (
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Agents on a slowLink bind to nearEnd and advertise farEnd.
const (
	nearEnd = "10.99.0.1"
	farEnd  = "10.99.0.2"
)

// A slowLink is a TUN device that returns each packet after a delay, with its addresses swapped. So a packet for farEnd
// arrives at nearEnd. Unlike a proxy it delays TCP's handshakes and gossip too, and it needs no netem in the kernel.
type slowLink struct{ delay atomic.Int64 }

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", program, err, out)
	}
}

func openSlowLink(t *testing.T) *slowLink {
	const name = "slow0"
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	check(t, err)
	request, err := unix.NewIfreq(name)
	check(t, err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	check(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	device := os.NewFile(uintptr(fd), name)
	run(t, "ip", "address", "add", nearEnd, "peer", farEnd, "dev", name)
	run(t, "ip", "link", "set", name, "up")

	type packet struct {
		bytes []byte
		due   time.Time
	}
	link := new(slowLink)
	inFlight := make(chan packet, 4096)
	var work sync.WaitGroup
	work.Go(func() {
		defer close(inFlight)
		for buffer := make([]byte, 2048); ; {
			n, err := device.Read(buffer)
			if err != nil {
				return
			}
			if isIPv4 := buffer[0]>>4 == 4; isIPv4 { // the swap leaves the checksums as they are
				swapped := slices.Concat(buffer[:12], buffer[16:20], buffer[12:16], buffer[20:n])
				inFlight <- packet{swapped, time.Now().Add(time.Duration(link.delay.Load()))}
			}
		}
	})
	work.Go(func() {
		for p := range inFlight {
			time.Sleep(time.Until(p.due))
			_, _ = device.Write(p.bytes)
		}
	})
	t.Cleanup(func() {
		_ = device.Close()
		work.Wait()
	})
	return link
}
