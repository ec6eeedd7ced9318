package kubecmd

import (
	"context"
	"errors"
	"os"
	"time"

	"muster/internal/cli/command"
	"muster/internal/kube/setup"
	"muster/internal/lib/kubeapi"
)

var initCommand = &command.Command{
	Name:    "init",
	Summary: "Make an install's Secrets, renew its certificate and set up its ACLs",
	Help: `It prints each change, and makes none that is not needed. It is safe to kill,
to repeat, and to run twice at once.`,
	Examples: []string{"-name=consul -namespace=infra -server-url=http://consul-server:8500 -bootstrap-token=consul-bootstrap-acl-token/token"},
	Setup: func(f *command.Flags) command.Action {
		var o setup.Options
		f.StringVar(&o.Name, "name", "", "The `prefix` of the chart's objects (required)")
		f.StringVar(&o.Namespace, "namespace", "", "Their `namespace` (required)")
		f.StringVar(&o.ServerURL, "server-url", "", "The `URL` of the servers' headless Service (required)")
		f.IntVar(&o.Replicas, "replicas", 1, "The `number` of servers")
		sans := f.List("san", "A `name` or address for the servers' certificate; the first turns TLS on")
		f.Var(&o.CACert, "ca-cert", "The Secret `NAME/KEY` with the certificate of your own CA")
		f.Var(&o.CAKey, "ca-key", "The Secret `NAME/KEY` with its key")
		f.Var(&o.GossipKey, "gossip-key", "The Secret `NAME/KEY` in which to keep a gossip key")
		f.Var(&o.BootstrapToken, "bootstrap-token", "The Secret `NAME/KEY` in which to keep the management token; turns ACLs on")
		f.BoolVar(&o.Mesh, "mesh", false, "Let service accounts log in as the services of their names")
		f.StringVar(&o.Selector, "selector", "serviceaccount.name!=default", "With -mesh, the `expression` for those that may")
		f.BoolVar(&o.DNS, "dns", false, "Make a token for the servers' DNS")
		gateways := f.List("ingress-gateway", "The `name` of an ingress gateway that may log in")
		timeout := f.Duration("timeout", 10*time.Minute, "How `long` to wait for the servers")
		return func(c *command.Call) error {
			if o.Name == "" || o.Namespace == "" || o.ServerURL == "" {
				return errors.New("-name, -namespace and -server-url are required")
			}
			if f.Given("ca-cert") != f.Given("ca-key") {
				return errors.New("-ca-cert and -ca-key go together")
			}
			o.SANs = *sans
			o.Gateways = *gateways
			o.Pod = kubeapi.Meta{Name: os.Getenv("POD_NAME"), UID: os.Getenv("POD_UID")}
			kube, err := kubeapi.InCluster()
			if err != nil {
				return err
			}
			ctx, stop := command.UntilInterrupted()
			defer stop()
			ctx, cancel := context.WithTimeout(ctx, *timeout)
			defer cancel()
			if err := setup.Run(ctx, kube, o, c.Terminal); err != nil {
				return err
			}
			c.Warnf("Everything is in place.")
			return nil
		}
	},
}
