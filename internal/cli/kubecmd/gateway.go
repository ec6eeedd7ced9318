package kubecmd

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
	"muster/internal/kube/inject"
	"muster/internal/lib/wait"
	"muster/internal/mesh/proxy"
)

// maxLinger is the longest that a gateway still takes connections once it is told to stop. Its Service drops it only meanwhile.
const maxLinger = 5 * time.Second

var gatewayCommand = &command.Command{
	Name:    "ingress-gateway",
	Summary: "Run an ingress gateway's pod",
	Help:    "The chart runs this. It listens at $" + inject.AddressVariable + ", on the ports of the ingress-gateway\nentry of its name. The sync registers it.",
	Setup: func(f *command.Flags) command.Action {
		d := declareDaemon(f)
		d.declareLogin(f)
		d.declareCAFile(f)
		name := f.String("service", "", "The gateway's `name`")
		grace := f.Duration("grace-period", 10*time.Second, "How `long` the kubelet lets the pod take to stop")
		metricsPort := declareMetricsPort(f)
		return func(c *command.Call) error {
			return d.run(c, "gateway", func(ctx context.Context) error {
				if *name == "" {
					return errors.New("-service is required")
				}
				session, err := d.open(ctx)
				if err != nil {
					return err
				}
				defer session.Close()
				linger := min(*grace/4, maxLinger)
				abort := context.WithoutCancel(ctx)
				serving, stop := context.WithCancel(abort)
				defer stop()
				context.AfterFunc(ctx, func() {
					wait.Sleep(serving, linger)
					stop()
				})
				proxy.Run(serving, abort, proxy.Config{
					Agent: *session.API(), Logger: d.Logger, MetricsAddress: metricsAddress(*metricsPort),
					DrainTimeout: (*grace - linger) * 3 / 4, // The rest is for logging out.
					Static: &api.AgentService{
						Kind: api.ServiceKindIngressGateway, Service: *name, Proxy: new(api.AgentServiceConnectProxyConfig),
						Address: os.Getenv(inject.AddressVariable), Port: inject.GatewayPort,
					},
				})
				return nil
			})
		}
	},
}
