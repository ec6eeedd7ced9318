package cluster

import (
	"context"
	"net"
	"time"

	"github.com/hashicorp/raft"
)

// A Dialer opens connections to servers' cluster ports. The zero Dialer works.
type Dialer struct{}

func (Dialer) dial(ctx context.Context, address string, p protocol) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write([]byte{byte(p)}); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// raftLayer carries Raft's traffic over the cluster port.
type raftLayer struct {
	*lane
	dialer Dialer
}

func (l raftLayer) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return l.dialer.dial(ctx, string(address), raftProtocol)
}
