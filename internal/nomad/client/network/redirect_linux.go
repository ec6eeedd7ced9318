package network

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// This file writes the rules of a transparent proxy. They are in the allocation's own namespace, and end with it.
// Unless a rule names an address it is for IPv4 and IPv6 alike.

const dnsPort = 53

// ensure writes the rules in the calling thread's namespace, unless they are there.
func (r *Redirect) ensure() error {
	conn := new(nftables.Conn)
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: "muster-proxy"}
	if present, err := hasTable(conn, table); err != nil || present {
		return err
	}
	conn.AddTable(table)
	if err := r.addInbound(conn, table); err != nil {
		return err
	}
	if err := r.addOutbound(conn, table); err != nil {
		return err
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write the nftables table %s: %w", table.Name, err)
	}
	return nil
}

func (r *Redirect) addInbound(conn *nftables.Conn, table *nftables.Table) error {
	chain := addNATChain(conn, table, "inbound", nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest)
	open, err := addSet(conn, table, "open_ports", nftables.TypeInetService, r.OpenPorts, portBytes)
	if err != nil {
		return err
	}
	// tcp dport @open_ports accept
	addRule(conn, chain, transport(unix.IPPROTO_TCP), destinationPort(), open, accept())
	// meta l4proto tcp redirect to :INBOUND
	addRule(conn, chain, transport(unix.IPPROTO_TCP), redirectTo(r.InboundPort))
	return nil
}

// addOutbound also redirects IPv6, on which the proxy does not listen. Such a connection is refused, and so cannot avoid the proxy.
func (r *Redirect) addOutbound(conn *nftables.Conn, table *nftables.Table) error {
	chain := addNATChain(conn, table, "outbound", nftables.ChainHookOutput, nftables.ChainPriorityNATDest)
	users, err := addSet(conn, table, "excluded_uids", nftables.TypeUID, r.ExcludedUIDs, uidBytes)
	if err != nil {
		return err
	}
	ports, err := addSet(conn, table, "excluded_ports", nftables.TypeInetService, r.ExcludedPorts, portBytes)
	if err != nil {
		return err
	}
	user := clause{&expr.Meta{Key: expr.MetaKeySKUID, Register: 1}}
	// meta skuid PROXY accept
	addRule(conn, chain, user, clause{equals(uidBytes(r.UID))}, accept())
	// meta skuid @excluded_uids accept
	addRule(conn, chain, user, users, accept())
	if r.DNSPort != 0 {
		for _, protocol := range []byte{unix.IPPROTO_UDP, unix.IPPROTO_TCP} {
			// udp dport 53 redirect to :DNS
			addRule(conn, chain, transport(protocol), destinationPort(), clause{equals(portBytes(dnsPort))}, redirectTo(r.DNSPort))
		}
	}
	for _, prefix := range append([]netip.Prefix{loopback4, loopback6}, r.ExcludedCIDRs...) {
		// ip daddr PREFIX accept
		addRule(conn, chain, family(prefix.Addr()), destination.in(prefix, expr.CmpOpEq), accept())
	}
	// tcp dport @excluded_ports accept
	addRule(conn, chain, transport(unix.IPPROTO_TCP), destinationPort(), ports, accept())
	// meta l4proto tcp redirect to :OUTBOUND
	addRule(conn, chain, transport(unix.IPPROTO_TCP), redirectTo(r.OutboundPort))
	return nil
}

// addSet adds a set, and returns the clause that looks in it for what the clause before has loaded.
func addSet[T any](conn *nftables.Conn, table *nftables.Table, name string, of nftables.SetDatatype, values []T, encode func(T) []byte) (clause, error) {
	var elements []nftables.SetElement
	for _, value := range values {
		elements = append(elements, nftables.SetElement{Key: encode(value)})
	}
	set := &nftables.Set{Table: table, Name: name, KeyType: of}
	err := conn.AddSet(set, elements)
	return clause{&expr.Lookup{SourceRegister: 1, SetName: set.Name, SetID: set.ID}}, err
}

func portBytes(port uint16) []byte { return binary.BigEndian.AppendUint16(nil, port) }
func uidBytes(uid uint32) []byte   { return binary.NativeEndian.AppendUint32(nil, uid) }

func accept() clause { return clause{&expr.Verdict{Kind: expr.VerdictAccept}} }

func transport(protocol byte) clause {
	return clause{&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1}, equals([]byte{protocol})}
}

func destinationPort() clause {
	return clause{&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2}}
}

func redirectTo(port uint16) clause {
	return clause{&expr.Immediate{Register: 1, Data: portBytes(port)}, &expr.Redir{RegisterProtoMin: 1, Flags: unix.NF_NAT_RANGE_PROTO_SPECIFIED}}
}
