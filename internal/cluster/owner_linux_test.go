package cluster

import (
	"net"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// dialAs returns the accepted end of a loopback connection whose other end belongs to uid.
func dialAs(t *testing.T, uid int) (accepted, dialed net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, _ := unix.SetfsuidRetUid(uid)
	dialed, err = net.Dial("tcp", l.Addr().String())
	_ = unix.Setfsuid(own)
	if err != nil {
		t.Fatal(err)
	}
	if accepted, err = l.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = accepted.Close(), dialed.Close() })
	return accepted, dialed
}

func TestLoopbackCountsOnlyForTheOperator(t *testing.T) {
	authenticated := func(conn net.Conn, guarded bool) bool {
		return Authenticated(withCaller(t.Context(), &caller{Conn: conn, guarded: guarded}))
	}
	if own, _ := dialAs(t, os.Geteuid()); !authenticated(own, true) {
		t.Error("the agent's own user does not count")
	}
	if os.Geteuid() != 0 {
		t.Skip("only root can dial as another user")
	}
	const nobody = 65534
	task, dialed := dialAs(t, nobody)
	if authenticated(task, true) || !authenticated(task, false) {
		t.Error("another user must count only on a port that nothing guards")
	}
	_ = dialed.Close()
	if authenticated(task, true) {
		t.Error("another user counts once it has hung up")
	}
}
