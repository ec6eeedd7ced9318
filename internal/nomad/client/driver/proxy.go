package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/hashicorp/nomad/api"
)

const (
	// ProxySocket is where a proxy finds Consul's API, from its task's directory.
	ProxySocket = "secrets/consul.sock"
	// ProxyListeningPath is where a proxy reports, on that socket, that it has opened its listeners.
	ProxyListeningPath = "/listening"

	proxyCommand   = "task-proxy"
	gatewayCommand = "task-gateway"
)

// proxy runs this program's own mesh proxy. Nothing in a job can make it run anything else.
type proxy struct{ Driver }

// NewProxy returns the driver of sidecars and gateways, which shares raw_exec's supervisor whether or not that is enabled.
func NewProxy(rawExec Driver) Driver { return proxy{rawExec} }

func (p proxy) Info() *api.DriverInfo {
	info := p.Driver.Info()
	info.Attributes = nil
	return info
}

func (proxy) Inherited() map[string]string { return map[string]string{} }
func (proxy) Prune(map[string]bool)        {}
func (proxy) Close()                       {}

func (proxy) Exec(context.Context, Task, Command) (int, error) {
	return 0, errors.New("no command can be run in a sidecar proxy")
}

// Start leaves the change of user to the process, since that user may have no way to the program's file.
func (p proxy) Start(ctx context.Context, t Task) (Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	uid := os.Getuid()
	gid := os.Getgid()
	if t.User != nil {
		uid = t.User.UID
		gid = t.User.GID
	}
	args := []any{proxyCommand, strconv.Itoa(uid), strconv.Itoa(gid), fmt.Sprint(t.Config["sidecar_for"])}
	if id, isGateway := t.Config["proxy_id"]; isGateway {
		args = []any{gatewayCommand, strconv.Itoa(uid), strconv.Itoa(gid), fmt.Sprint(id)}
	}
	t.Config = map[string]any{"command": self, "args": args}
	t.User = nil
	t.Env = nil
	return p.Driver.Start(ctx, t)
}

// ProxyArgs returns argv as it is, unless this process was started as a sidecar or a gateway. Then it
// becomes the task's user, and returns the command line of the proxy.
func ProxyArgs(argv []string) (_ []string, isProxy bool) {
	if len(argv) != 5 || argv[1] != proxyCommand && argv[1] != gatewayCommand {
		return argv, false
	}
	uid, badUID := strconv.Atoi(argv[2])
	gid, badGID := strconv.Atoi(argv[3])
	err := errors.Join(badUID, badGID, useNodesLoopback())
	if err == nil && uid != os.Getuid() {
		err = switchUser(uid, gid)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "start the sidecar:", err)
		os.Exit(1)
	}
	option := "-sidecar-for"
	if argv[1] == gatewayCommand {
		option = "-proxy-id"
	}
	return []string{"muster", "connect", "proxy", "-http-addr", "unix:///proc/self/cwd/" + ProxySocket, "-report-path", ProxyListeningPath, option, argv[4]}, true
}
