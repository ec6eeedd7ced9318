package proxy

import (
	"cmp"
	"encoding/binary"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// originalDestination returns the IPv4 address and port that a connection had before netfilter redirected it.
func originalDestination(conn net.Conn) (netip.AddrPort, error) {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return netip.AddrPort{}, err
	}
	var found *unix.IPv6Mreq // any option of 16 bytes can hold the sockaddr_in
	var failure error
	err = raw.Control(func(fd uintptr) { found, failure = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err := cmp.Or(err, failure); err != nil {
		return netip.AddrPort{}, err
	}
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte(found.Multiaddr[4:8])), binary.BigEndian.Uint16(found.Multiaddr[2:4])), nil
}
