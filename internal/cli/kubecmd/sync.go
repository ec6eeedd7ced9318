package kubecmd

import (
	"context"
	"errors"
	"strings"

	"github.com/hashicorp/consul/api"

	"muster/internal/auth/kubename"
	"muster/internal/cli/command"
	"muster/internal/kube/catalogsync"
	"muster/internal/lib/kubeapi"
)

var syncCommand = &command.Command{
	Name:    "sync",
	Summary: "Keep the catalog in step with Kubernetes' Services and injected pods",
	Help:    "The chart runs this. It removes only the instances on -node that it has marked.",
	Setup: func(f *command.Flags) command.Action {
		d := declareDaemon(f)
		s := new(catalogsync.Syncer)
		d.declareLogin(f)
		d.declareCAFile(f)
		f.StringVar(&s.Node, "node", "k8s-sync", "The `name` of the catalog node that holds the instances")
		f.BoolVar(&s.Default, "default", true, "Sync Services that have no service-sync annotation")
		f.BoolVar(&s.NamespaceSuffix, "namespace-suffix", true, "Register a Service as NAME-NAMESPACE")
		services := f.List("services-in", "A `namespace` whose Services to sync, or *")
		noServices := f.List("no-services-in", "A `namespace` to leave out of those")
		mesh := f.List("mesh-in", "A `namespace` whose injected pods to register, or *")
		noMesh := f.List("no-mesh-in", "A `namespace` to leave out of those")
		f.StringVar(&s.Gateways.Namespace, "gateway-namespace", "", "The `namespace` of the ingress gateways' pods")
		s.Gateways.Accounts = f.Map("ingress-gateway", "An ingress gateway and its pods' service account, as `NAME=ACCOUNT`")
		s.Shared = kubename.Sharing{}
		f.Func("share", "A service name and the only namespaces that may use it, as `NAME=A,B`; * is any name or namespace", func(text string) error {
			service, namespaces, _ := strings.Cut(text, "=")
			if service == "" || namespaces == "" {
				return errors.New("want a name and its namespaces, as in web=shop,staging")
			}
			service = kubename.Fold(service)
			s.Shared[service] = append(s.Shared[service], strings.Split(namespaces, ",")...)
			return nil
		})
		return func(c *command.Call) error {
			return d.run(c, "sync", func(ctx context.Context) (err error) {
				s.Services = catalogsync.Scope{Allow: *services, Deny: *noServices}
				s.Mesh = catalogsync.Scope{Allow: *mesh, Deny: *noMesh}
				for name := range s.Gateways.Accounts {
					if s.Gateways.Namespace == "" {
						return errors.New("-ingress-gateway needs -gateway-namespace")
					}
					s.Shared[name] = []string{s.Gateways.Namespace} // This also ends any other namespace's claim.
				}
				s.ACLs, s.Log = d.AuthMethod != "", d.Logger
				if s.Kube, err = kubeapi.InCluster(); err != nil {
					return err
				}
				session, err := d.open(ctx)
				if err != nil {
					return err
				}
				defer session.Close()
				if s.Catalog, err = api.NewClient(session.API()); err != nil {
					return err
				}
				s.Run(ctx)
				return nil
			})
		}
	},
}
