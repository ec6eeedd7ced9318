package cluster

import (
	"net"
	"os"
	"slices"

	"github.com/prometheus/procfs"
)

// dialedByOperator reports whether the other end of a loopback connection belongs to root, or to the agent's own user.
func dialedByOperator(from, to *net.TCPAddr) bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return false
	}
	// procfs recommends netlink, but a kernel may lack the module for socket diagnostics. These files are always there.
	v4, _ := proc.NetTCP()  //nolint:staticcheck // see above
	v6, _ := proc.NetTCP6() //nolint:staticcheck // likewise; it is absent without IPv6
	for _, socket := range slices.Concat(v4, v6) {
		// A socket that its program has closed has no inode, and is listed as root's.
		if socket.Inode != 0 && socket.LocalAddr.Equal(from.IP) && int(socket.LocalPort) == from.Port && socket.RemAddr.Equal(to.IP) && int(socket.RemPort) == to.Port {
			return socket.UID == 0 || int(socket.UID) == os.Geteuid()
		}
	}
	return false
}
