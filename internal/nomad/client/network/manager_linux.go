package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/semaphore"

	"muster/internal/lib/netns"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/nodeapi"
)

// maxAtOnce bounds the networks that are being made or removed. The plugins mostly wait for the kernel.
const maxAtOnce = 32

// A Manager makes and removes the networks of one client. Its methods may be called at the same time,
// except that Fingerprint and Maintain each need to be called from one goroutine.
type Manager struct {
	config  Config
	scanner scanner
	slots   *semaphore.Weighted
	nat     *nat

	mu       sync.Mutex
	held     map[string]*record       // the records that this agent has open, by allocation ID
	busy     map[string]chan struct{} // see takeTurn
	failures map[string]int           // counts the failed attempts to remove a network
}

// NewManager returns a Manager, and touches nothing yet. Close it.
func NewManager(config Config) *Manager {
	return &Manager{
		config: config, slots: semaphore.NewWeighted(maxAtOnce), nat: newNAT(config.Settings),
		held: map[string]*record{}, failures: map[string]int{}, busy: map[string]chan struct{}{},
	}
}

// takeTurn waits until nothing else works on an allocation's network, and for one of maxAtOnce slots.
func (m *Manager) takeTurn(ctx context.Context, allocID string) (done func(), _ error) {
	turn := make(chan struct{})
	for {
		m.mu.Lock()
		other := m.busy[allocID]
		if other == nil {
			m.busy[allocID] = turn
		}
		m.mu.Unlock()
		if other == nil {
			break
		}
		select {
		case <-other:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	endTurn := func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.busy, allocID)
		close(turn)
	}
	if err := m.slots.Acquire(ctx, 1); err != nil {
		endTurn()
		return nil, err
	}
	return func() {
		m.slots.Release(1)
		endTurn()
	}, nil
}

// Intact reports whether an allocation's network is as an earlier agent left it after making it.
func (m *Manager) Intact(allocID string) bool {
	r, err := readRecord(allocID)
	if err != nil || !netns.Exists(Path(allocID)) {
		return false
	}
	_, ok := r.cachedStatus()
	return ok && r.Boot == m.config.BootID
}

// Rebooted reports whether the machine has restarted since an allocation's network was made.
func (m *Manager) Rebooted(allocID string) bool {
	r, err := readRecord(allocID)
	return err == nil && r.Boot != m.config.BootID
}

// Attach makes an allocation's network, or takes over the one that it has. After a failure, call Detach.
// The end of ctx cancels only the waiting: a plugin that has started is not interrupted.
func (m *Manager) Attach(ctx context.Context, request Request) (status nodeapi.NetworkStatus, err error) {
	done, err := m.takeTurn(ctx, request.AllocID)
	if err != nil {
		return status, err
	}
	defer done()
	if !netns.Exists(Path(request.AllocID)) {
		if err := remount(request); err != nil {
			return status, err
		}
	}
	intact := m.Intact(request.AllocID)
	r, err := m.hold(ctx, request.AllocID, !intact)
	if err != nil {
		return status, err
	}
	if intact {
		status, _ = r.cachedStatus()
	} else if status, err = m.build(r, request); err != nil {
		return status, err
	}
	if r.Mode != jobspec.BridgeMode {
		return status, nil
	}
	err = m.nat.add(r.AllocID, status, r.Ports)
	if err != nil && intact && request.Running { // its tasks are left alone, and Maintain tries again
		m.config.Logger.Error("an allocation's NAT rules could not be checked", "alloc", r.AllocID, "error", err)
		return status, nil
	}
	return status, err
}

// remount mounts the namespace of running tasks again. Its mount is missing if
// it was removed, or if the last agent had a mount namespace of its own.
func remount(request Request) error {
	alive := slices.DeleteFunc(slices.Clone(request.InUse), func(path string) bool { return !netns.Exists(path) })
	if len(alive) == 0 {
		return nil
	}
	a, err := readRecord(request.AllocID)
	if err != nil {
		return fmt.Errorf("the network of the running tasks is lost: %w", err)
	}
	status, _ := a.cachedStatus()
	for _, path := range alive {
		if name, _ := os.Readlink(path); name != hostNamespace() && hasAddress(path, status.Address) {
			return netns.Mount(path, Path(request.AllocID))
		}
	}
	return errors.New("the network of the running tasks is lost")
}

// hasAddress reports whether there is a namespace at path, and it has that address unless that is "".
func hasAddress(path, address string) bool {
	var listed []netlink.Addr
	err := inNamespace(path, func() (err error) {
		listed, err = netlink.AddrList(nil, netlink.FAMILY_ALL)
		return err
	})
	return err == nil && (address == "" || slices.ContainsFunc(listed, func(a netlink.Addr) bool { return a.IP.String() == address }))
}

// build first undoes what r records. It keeps a namespace that exists, since tasks may be running in it.
func (m *Manager) build(r *record, request Request) (status nodeapi.NetworkStatus, err error) {
	if err := m.disconnect(r); err != nil {
		m.config.Logger.Warn("what was left of an allocation's network could not all be removed", "alloc", r.AllocID, "error", err)
	}
	next, err := m.plan(request)
	if err != nil {
		return status, err
	}
	if err := r.write(next); err != nil {
		return status, fmt.Errorf("record the network: %w", err)
	}
	if path := Path(r.AllocID); !netns.Exists(path) {
		if err := netns.Create(path, raiseLoopback); err != nil {
			return status, err
		}
	}
	if request.LowPorts {
		if err := inNamespace(Path(r.AllocID), openLowPorts); err != nil {
			return status, err
		}
	}
	if request.Redirect != nil { // before the namespace has a link, so that nothing passes without the rules
		if err := inNamespace(Path(r.AllocID), request.Redirect.ensure); err != nil {
			return status, err
		}
	}
	return r.addPlugins()
}

// inNamespace runs f in the network namespace at path.
func inNamespace(path string, f func() error) error {
	return netns.OnOwnThread(func() error {
		if err := netns.Join(path); err != nil {
			return err
		}
		return f()
	})
}

func openLowPorts() error {
	return os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
}

func raiseLoopback() error {
	const loopbackIndex = 1
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}); err != nil {
		return fmt.Errorf("bring up the loopback interface: %w", err)
	}
	return nil
}

// plan decides what is to be made for a request.
func (m *Manager) plan(request Request) (attachment, error) {
	c := m.config
	a := attachment{
		AllocID: request.AllocID, Mode: request.Mode, Args: request.Args, CNIPath: c.CNIPath,
		Owner: c.Owner, Dev: c.Dev, Boot: c.BootID, HostNamespace: hostNamespace(),
	}
	list, err := readConfigDir(c.CNIConfigDir).network(c.Settings, request.Mode)
	if err != nil || list == nil {
		return a, err
	}
	a.Config = list.Bytes
	if request.Mode == jobspec.BridgeMode || mapsPorts(list) {
		a.Ports, err = mapPorts(request.Ports, c.Reach)
	}
	return a, err
}

// hold opens an allocation's record, which is empty if it is new. With wait, it
// first waits for the plugins that an earlier agent left running.
func (m *Manager) hold(ctx context.Context, allocID string, wait bool) (*record, error) {
	m.mu.Lock()
	r := m.held[allocID]
	m.mu.Unlock()
	if r != nil {
		return r, nil
	}
	r, err := openRecord(allocID)
	if err != nil {
		return nil, fmt.Errorf("record the network: %w", err)
	}
	if locked := r.tryLock(); !locked && wait {
		r.awaitLock(ctx)
	}
	if ctx.Err() != nil {
		return nil, errors.Join(ctx.Err(), r.file.Close())
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held[allocID] = r
	return r, nil
}

// disconnect removes the rules, the link and the addresses that r records, and leaves the namespace.
func (m *Manager) disconnect(r *record) error {
	var err error
	if r.Mode == jobspec.BridgeMode {
		err = m.nat.remove(r.AllocID, r.Ports)
	}
	return errors.Join(err, r.deletePlugins())
}

// Detach removes all that there is of an allocation's network. If that fails, Maintain tries again.
func (m *Manager) Detach(ctx context.Context, allocID string) error {
	done, err := m.takeTurn(ctx, allocID)
	if err != nil {
		return err
	}
	defer done()
	if !m.holds(allocID) && !hasRecord(allocID) {
		return netns.Remove(Path(allocID))
	}
	r, err := m.hold(ctx, allocID, true)
	if err != nil {
		return err
	}
	defer m.release(allocID)
	return m.remove(r)
}

// remove needs r's lock. The record stays unless all else has gone.
func (m *Manager) remove(r *record) error {
	err := m.disconnect(r)
	if err = errors.Join(err, netns.Remove(Path(r.AllocID))); err != nil {
		return err
	}
	if err := os.Remove(recordPath(r.AllocID)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (m *Manager) holds(allocID string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.held[allocID] != nil
}

func (m *Manager) release(allocID string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.held[allocID]; r != nil {
		_ = r.file.Close()
		delete(m.held, allocID)
	}
}

// Close leaves the networks as they are, unless Config.Dev is set. No other method may be running.
func (m *Manager) Close() (err error) {
	for _, allocID := range slices.Collect(maps.Keys(m.held)) {
		if m.config.Dev {
			err = errors.Join(err, m.Detach(context.Background(), allocID))
		}
		m.release(allocID)
	}
	m.nat.flows.work.Wait()
	return err
}
