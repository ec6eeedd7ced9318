package kubecmd

import (
	"context"
	"errors"

	"muster/internal/cli/command"
	"muster/internal/kube/inject"
	"muster/internal/lib/kubeapi"
)

var injectCommand = &command.Command{
	Name:    "inject",
	Summary: "Run the webhook that adds a proxy to pods",
	Help:    "The chart runs this. It needs no token: -server-url, -ca-file and -auth-method\nare for the proxies that it adds.",
	Setup: func(f *command.Flags) command.Action {
		d := declareDaemon(f)
		in := new(inject.Injector)
		cert := new(inject.Certificate)
		listen := f.String("listen", ":8080", "The `address` at which the API server reaches the webhook")
		f.StringVar(&cert.Namespace, "namespace", "", "The `namespace` of -secret")
		f.StringVar(&cert.Secret, "secret", "", "The `name` of the Secret that keeps the webhook's certificate")
		f.StringVar(&cert.Webhook, "webhook", "", "The `name` of the MutatingWebhookConfiguration")
		f.BoolVar(&in.Default, "default", false, "Inject pods that have no connect-inject annotation")
		f.StringVar(&in.Image, "image", "", "The proxy's `image`")
		f.StringVar(&in.PullPolicy, "image-pull-policy", "IfNotPresent", "That image's pull `policy`")
		f.BoolVar(&in.OpenShift, "openshift", false, "Leave the proxy's user and group to the platform")
		f.StringVar(&in.CAFile, "ca-file", "", "The `file` of the servers' CA certificate")
		f.StringVar(&in.Resources.Requests.CPU, "sidecar-cpu-request", "", "The `quantity` of CPU that a proxy requests")
		f.StringVar(&in.Resources.Limits.CPU, "sidecar-cpu-limit", "", "The `quantity` of CPU that a proxy may use")
		f.StringVar(&in.Resources.Requests.Memory, "sidecar-memory-request", "", "The `quantity` of memory that a proxy requests")
		f.StringVar(&in.Resources.Limits.Memory, "sidecar-memory-limit", "", "The `quantity` of memory that a proxy may use")
		return func(c *command.Call) error {
			return d.run(c, "injector", func(ctx context.Context) (err error) {
				if cert.Namespace == "" || cert.Secret == "" || cert.Webhook == "" || in.Image == "" {
					return errors.New("-namespace, -secret, -webhook and -image are required")
				}
				if cert.Kube, err = kubeapi.InCluster(); err != nil {
					return err
				}
				in.Server = d.Server
				in.AuthMethod = d.AuthMethod
				in.LogLevel = d.logLevel
				in.LogJSON = d.logJSON
				return in.Serve(ctx, *listen, cert, d.Logger)
			})
		}
	},
}
