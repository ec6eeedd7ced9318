package clustercmd

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"os/signal"
	"syscall"

	"muster/internal/auth/enrol"
	"muster/internal/cli/command"
	"muster/internal/config"
)

var joinCommand = &command.Command{
	Name:    "join",
	Args:    "INVITATION",
	Summary: "Add this machine to a cluster",
	Help: "INVITATION is what `cluster invite` printed, @FILE, or - for standard input. Other users of this\n" +
		"machine can see a command's arguments. It writes the agent's configuration and key, and starts nothing.",
	Examples: []string{"muster1...", "-name web-7 @invitation.txt", "- < invitation.txt"},
	Setup: func(f *command.Flags) command.Action {
		p := declarePlace(f, "the one that reaches the servers")
		return func(c *command.Call) error {
			ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return unchanged(join(ctx, c, p))
		}
	},
}

func join(ctx context.Context, c *command.Call, p *place) error {
	text, err := c.Document(c.Arg(0))
	if err != nil {
		return err
	}
	code, err := enrol.ParseCode(text)
	if _, missing := os.Stat(c.Arg(0)); err != nil && missing == nil {
		return errors.New("that is a file's name: put @ before it")
	} else if err != nil {
		return err
	}
	if err := p.complete(); err != nil {
		return err
	}
	id, err := enrol.NewIdentity(p.name)
	if err != nil {
		return err
	}
	joiner, err := enrol.Contact(ctx, code, id)
	if err != nil {
		return err
	}
	defer joiner.Close()
	if !p.address.IsValid() {
		p.address = joiner.LocalAddress()
	}
	applicant, preview, err := apply(ctx, c, p, joiner)
	if err != nil {
		return err
	}
	if preview.Server && preview.Scheduler && p.noJobs {
		return errors.New("the cluster runs jobs, which would stop being placed whenever this server leads: leave out -no-jobs")
	}
	p.noJobs = p.noJobs || !preview.Scheduler
	m := p.machine(preview.Datacenter, preview.Server)
	m.Peers = preview.GossipPorts
	if _, err := p.load(m); err != nil {
		return err
	}
	id.Accept(preview)

	// The files come first, so that a full disk does not use the invitation up.
	var written changes
	commit, err := written.write(p, m, id)
	if err == nil {
		err = joiner.Join(ctx, applicant)
	}
	if err != nil {
		written.revert()
		return withAdvice(err)
	}
	commit()
	c.Printf("%s, at %s, has joined the datacenter %s as a %s.\nIts configuration is %s.\n\nNext:\n  %s\n",
		m.Name, m.Address, m.Datacenter, roleName(m.Server), p.configPath(), p.startCommand())
	return nil
}

func roleName(server bool) string {
	if server {
		return "server"
	}
	return "client"
}

// apply asks the leader whether this machine could join, and meanwhile listens on the ports that the leader will try.
func apply(ctx context.Context, c *command.Call, p *place, joiner *enrol.Joiner) (enrol.Applicant, enrol.Preview, error) {
	settings, err := p.loadForEitherRole()
	if err != nil {
		return enrol.Applicant{}, enrol.Preview{}, err
	}
	inUse := map[netip.AddrPort]error{}
	for _, address := range []netip.AddrPort{settings.Gossip.Bind, settings.Cluster.Bind} {
		listener, err := net.Listen("tcp", address.String())
		if err != nil {
			inUse[address] = err
			continue
		}
		defer listener.Close()
	}
	applicant := enrol.Applicant{Address: settings.AdvertiseAddr, GossipPort: settings.Gossip.Advertise.Port(), ClusterPort: settings.Cluster.Advertise.Port()}
	preview, err := joiner.Preview(ctx, applicant)
	if err != nil {
		return applicant, preview, err
	}
	if !preview.Server {
		delete(inUse, settings.Cluster.Bind)
	}
	for _, err := range inUse {
		c.Warnf("Warning: the agent will not start until its port is free: %v", err)
	}
	return applicant, preview, nil
}

// loadForEitherRole is for the addresses and ports, which are needed before the leader has said what the invitation is for.
func (p *place) loadForEitherRole() (*config.Config, error) {
	const anyDatacenter = "dc1"
	settings, asClient := p.load(p.machine(anyDatacenter, false))
	if asClient == nil {
		return settings, nil
	}
	settings, asServer := p.load(p.machine(anyDatacenter, true))
	if asServer != nil {
		return nil, asClient
	}
	return settings, nil
}
