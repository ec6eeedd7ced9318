package agenttest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
	"time"
)

// Ports are loopback ports that are free for TCP and UDP, and reserved for one test.
type Ports struct{ HTTP, HTTPS, DNS, Gossip, Cluster, Spare int }

const blockSize = 7 // the six, and one that stays open to claim the block

// reuseAfter keeps a block from the next test while the other agents of this one end. They still
// call the block's ports, and a new server there would take their leader for its own.
const reuseAfter = 30 * time.Second

// ReservePorts claims a block of ports until the test ends. The blocks lie below
// the range that the kernel hands out, so only another test could want one, and
// that test finds the block's first port taken.
func ReservePorts(t testing.TB) Ports {
	t.Helper()
	for range 1000 {
		base := 12000 + blockSize*rand.N(2500)
		claim, err := net.Listen("tcp", Loopback(base))
		if err != nil {
			continue
		}
		t.Cleanup(func() { time.AfterFunc(reuseAfter, func() { _ = claim.Close() }) })
		if free(base+1, base+blockSize) {
			return Ports{base + 1, base + 2, base + 3, base + 4, base + 5, base + 6}
		}
	}
	t.Fatal("no free ports")
	return Ports{}
}

func free(from, to int) bool {
	for port := from; port < to; port++ {
		tcp, err := net.Listen("tcp", Loopback(port))
		if err != nil {
			return false
		}
		_ = tcp.Close()
		udp, err := net.ListenPacket("udp", Loopback(port))
		if err != nil {
			return false
		}
		_ = udp.Close()
	}
	return true
}

// Loopback returns "127.0.0.1:port".
func Loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

// HCL returns the configuration that makes an agent use these ports and no other address.
func (p Ports) HCL() string {
	return fmt.Sprintf(`bind_addr = "127.0.0.1", ports { http = %d, dns = %d, serf_lan = %d, server = %d, serf_wan = -1 }`, p.HTTP, p.DNS, p.Gossip, p.Cluster)
}
