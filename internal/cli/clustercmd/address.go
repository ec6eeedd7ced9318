package clustercmd

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"muster/internal/config"
)

// containerInterfaces start the names of the interfaces that lead only to this machine's containers and virtual machines.
var containerInterfaces = []string{"docker", "br-", "podman", "cni", "nomad", "virbr", "lxcbr", "lxdbr"}

// ownAddresses returns the addresses at which other machines may reach this one: its IPv4 ones or, if it has none, its IPv6 ones.
func ownAddresses() (found []netip.Addr) {
	interfaces, _ := net.Interfaces()
	for _, device := range interfaces {
		forContainers := slices.ContainsFunc(containerInterfaces, func(prefix string) bool { return strings.HasPrefix(device.Name, prefix) })
		if forContainers || device.Flags&net.FlagUp == 0 || device.Flags&net.FlagLoopback != 0 {
			continue
		}
		listed, _ := device.Addrs()
		for _, own := range listed {
			if prefix, err := netip.ParsePrefix(own.String()); err == nil && prefix.Addr().IsGlobalUnicast() {
				found = append(found, prefix.Addr())
			}
		}
	}
	if slices.ContainsFunc(found, netip.Addr.Is4) {
		return slices.DeleteFunc(found, netip.Addr.Is6)
	}
	return found
}

func isOwnAddress(address netip.Addr) bool { return address.IsLoopback() || config.IsOwnAddr(address) }

func onlyAddress(found []netip.Addr) (netip.Addr, error) {
	switch len(found) {
	case 0:
		return netip.Addr{}, errors.New("this machine has no address that others could reach. For a cluster of this one alone, give -address 127.0.0.1")
	case 1:
		return found[0], nil
	}
	return netip.Addr{}, fmt.Errorf("this machine has several addresses, %v: give the one for the cluster with -address", found)
}
