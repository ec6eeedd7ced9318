package network

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// This file builds the rules. Each comment shows a rule as `nft list ruleset` prints it.

var (
	loopback4  = netip.MustParsePrefix("127.0.0.0/8")
	loopback6  = netip.MustParsePrefix("::1/128")
	multicast4 = netip.MustParsePrefix("224.0.0.0/4")
	multicast6 = netip.MustParsePrefix("ff00::/8")
)

const portOffset = 2 // of the destination's, in the TCP and UDP headers

// A clause is a part of a rule.
type clause = []expr.Any

func addRule(conn *nftables.Conn, chain *nftables.Chain, clauses ...clause) {
	conn.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: slices.Concat(clauses...)})
}

func addNATChain(conn *nftables.Conn, table *nftables.Table, name string, hook *nftables.ChainHook, priority *nftables.ChainPriority) *nftables.Chain {
	return conn.AddChain(&nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: priority})
}

// addBridgeRules adds what all allocations on the bridge share.
func addBridgeRules(conn *nftables.Conn, table *nftables.Table, s Settings) {
	conn.AddTable(table)
	guard := conn.AddChain(&nftables.Chain{
		Table: table, Name: "guard", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRaw,
	})
	drop := clause{&expr.Verdict{Kind: expr.VerdictDrop}}
	// iifname "nomad" ip daddr 127.0.0.0/8 drop, and the same for saddr
	for _, end := range []end{destination, source} {
		addRule(conn, guard, device(expr.MetaKeyIIFNAME, s.BridgeName), family(loopback4.Addr()), end.in(loopback4, expr.CmpOpEq), drop)
	}

	leaving := addNATChain(conn, table, "postrouting", nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource)
	masquerade := clause{&expr.Masq{}}
	for _, subnet := range s.subnets() {
		multicast := byFamily(subnet.Addr(), multicast4, multicast6)
		// ip saddr SUBNET ip daddr != SUBNET ip daddr != 224.0.0.0/4 masquerade
		addRule(conn, leaving, family(subnet.Addr()), source.in(subnet, expr.CmpOpEq),
			destination.in(subnet, expr.CmpOpNeq), destination.in(multicast, expr.CmpOpNeq), masquerade)
	}
	// The answer to a mapped connection from the bridge or from loopback must come back through the node.
	for _, from := range append(s.subnets(), loopback4) {
		// oifname "nomad" ct status dnat ip saddr FROM masquerade
		addRule(conn, leaving, device(expr.MetaKeyOIFNAME, s.BridgeName), wasMapped(), family(from.Addr()), source.in(from, expr.CmpOpEq), masquerade)
	}
}

// addPortRules adds the mappings of one allocation: a map of ports for each address of the node, and rules that look in it.
func addPortRules(conn *nftables.Conn, table *nftables.Table, alloc mappedAlloc) error {
	conn.AddTable(table)
	arriving := addNATChain(conn, table, "prerouting", nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	local := addNATChain(conn, table, "output", nftables.ChainHookOutput, nftables.ChainPriorityNATDest)

	byHostIP := map[netip.Addr][]nftables.SetElement{} // the zero address stands for all
	for _, port := range alloc.ports {
		if port.Everywhere {
			port.HostIP = netip.Addr{}
		}
		element := nftables.SetElement{Key: binary.BigEndian.AppendUint16(nil, port.Port), Val: binary.BigEndian.AppendUint16(nil, port.To)}
		byHostIP[port.HostIP] = append(byHostIP[port.HostIP], element)
	}
	count := 0
	for hostIP, elements := range byHostIP {
		count++
		ports := &nftables.Set{Table: table, Name: fmt.Sprint("ports", count), IsMap: true, KeyType: nftables.TypeInetService, DataType: nftables.TypeInetService}
		if err := conn.AddSet(ports, elements); err != nil {
			return err
		}
		for _, address := range alloc.addresses {
			matches := toNode()
			if hostIP.IsValid() {
				if hostIP.Is4() != address.Is4() {
					continue
				}
				matches = destination.in(netip.PrefixFrom(hostIP, hostIP.BitLen()), expr.CmpOpEq)
			}
			// Only the node itself may reach a port on its loopback, and Linux cannot map ::1 at all.
			notLoopback := destination.in(byFamily(address, loopback4, loopback6), expr.CmpOpNeq)
			for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
				// fib daddr type local ip daddr != 127.0.0.0/8 dnat ip to ADDRESS:tcp dport map @ports1
				addRule(conn, arriving, family(address), matches, notLoopback, mapTo(protocol, ports, address))
				addRule(conn, local, family(address), matches, byFamily(address, nil, notLoopback), mapTo(protocol, ports, address))
			}
		}
	}
	return nil
}

func byFamily[T any](address netip.Addr, v4, v6 T) T {
	if address.Is4() {
		return v4
	}
	return v6
}

func equals(data []byte) *expr.Cmp { return &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data} }

// family matches the packets of an address's IP version. It must come before any clause that reads an address.
func family(address netip.Addr) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: 1}, equals([]byte{byFamily[byte](address, unix.NFPROTO_IPV4, unix.NFPROTO_IPV6)})}
}

func device(key expr.MetaKey, name string) clause {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return clause{&expr.Meta{Key: key, Register: 1}, equals(padded)}
}

// An end is where one of a packet's addresses lies in the IPv4 and IPv6 headers.
type end struct{ offset4, offset6 uint32 }

var (
	source      = end{12, 8}
	destination = end{16, 24}
)

func (e end) in(prefix netip.Prefix, op expr.CmpOp) clause {
	address := prefix.Addr()
	size := uint32(address.BitLen() / 8)
	return clause{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: byFamily(address, e.offset4, e.offset6), Len: size},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: net.CIDRMask(prefix.Bits(), address.BitLen()), Xor: make([]byte, size)},
		&expr.Cmp{Op: op, Register: 1, Data: address.AsSlice()},
	}
}

func toNode() clause {
	return clause{&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true}, equals(binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL))}
}

func wasMapped() clause {
	const dnatStatus = 1 << 5 // IPS_DST_NAT
	return clause{
		&expr.Ct{Register: 1, Key: expr.CtKeySTATUS},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, dnatStatus), Xor: make([]byte, 4)},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: make([]byte, 4)},
	}
}

// mapTo sends a packet whose port is in ports to address.
func mapTo(protocol byte, ports *nftables.Set, address netip.Addr) clause {
	return clause{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{protocol}),
		&expr.Immediate{Register: 1, Data: address.AsSlice()},
		&expr.Payload{DestRegister: 2, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2},
		&expr.Lookup{SourceRegister: 2, DestRegister: 2, IsDestRegSet: true, SetName: ports.Name, SetID: ports.ID},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: byFamily[uint32](address, unix.NFPROTO_IPV4, unix.NFPROTO_IPV6), RegAddrMin: 1, RegProtoMin: 2},
	}
}
