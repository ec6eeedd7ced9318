package kubecmd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"muster/internal/cli/command"
	"muster/internal/kube/inject"
	"muster/internal/kube/podlogin"
	"muster/internal/mesh/proxy"
)

// sidecarDrain is short because the kubelet stops a sidecar only once the pod's own containers have ended.
const sidecarDrain = 2 * time.Second

var proxyCommand = &command.Command{
	Name:    "proxy",
	Summary: "Run an injected pod's proxy",
	Help: fmt.Sprintf("The injector adds this to pods. It takes the mesh's connections at $%s:%d,\nand trusts the servers by the CA certificate in $%s.",
		inject.AddressVariable, inject.ProxyPort, inject.CAVariable),
	Setup: func(f *command.Flags) command.Action {
		d := declareDaemon(f)
		spec := new(api.AgentServiceConnectProxyConfig)
		d.declareLogin(f)
		metricsPort := declareMetricsPort(f)
		f.StringVar(&spec.DestinationServiceName, "service", "", "The `name` of the pod's service")
		f.Func("service-port", "The service's `port` on 127.0.0.1, if it has one", func(text string) (err error) {
			spec.LocalServicePort, err = inject.ParsePort(text)
			return err
		})
		f.Func("upstreams", "A `list` as in the connect-service-upstreams annotation", func(text string) error {
			upstreams, err := inject.ParseUpstreams(text)
			for _, u := range upstreams {
				spec.Upstreams = append(spec.Upstreams,
					api.Upstream{
						DestinationType: api.UpstreamDestType(u.Type()),
						DestinationName: u.Name,
						Datacenter:      u.Datacenter,
						LocalBindPort:   u.Port,
					})
			}
			return err
		})
		return func(c *command.Call) error {
			return d.run(c, "proxy", func(ctx context.Context) error {
				if spec.DestinationServiceName == "" {
					return errors.New("-service is required")
				}
				d.CA = []byte(os.Getenv(inject.CAVariable))
				session, err := podlogin.Open(ctx, d.Config)
				if err != nil {
					return err
				}
				defer session.Close()
				if namespace := os.Getenv(inject.NamespaceVariable); namespace != "" && d.AuthMethod == "" {
					if err := session.AwaitName(ctx, spec.DestinationServiceName, namespace); err != nil {
						return err
					}
				}
				// It listens even for a service without a port, since that tells the kubelet that the upstreams are open.
				static := &api.AgentService{
					Kind:    api.ServiceKindConnectProxy,
					Address: os.Getenv(inject.AddressVariable),
					Port:    inject.ProxyPort,
					Proxy:   spec,
				}
				proxy.Run(ctx, context.WithoutCancel(ctx), proxy.Config{
					Agent: *session.API(), Logger: d.Logger, Static: static, DrainTimeout: sidecarDrain, MetricsAddress: metricsAddress(*metricsPort),
				})
				return nil
			})
		}
	},
}

func declareMetricsPort(f *command.Flags) *int {
	port := new(int)
	f.Func("metrics-port", "The `port` of the pod's address on which to serve /metrics", func(text string) (err error) {
		*port, err = inject.ParsePort(text)
		return err
	})
	return port
}

func metricsAddress(port int) string {
	if port == 0 {
		return ""
	}
	return net.JoinHostPort(os.Getenv(inject.AddressVariable), strconv.Itoa(port))
}
