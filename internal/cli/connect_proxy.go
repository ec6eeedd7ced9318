package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"

	"muster/internal/cli/command"
	"muster/internal/mesh/proxy"
)

var connectProxyCommand = &command.Command{
	Name:    "proxy",
	Summary: "Run a proxy that carries a service's traffic over mutual TLS, or a gateway",
	Help: "Give -sidecar-for or -proxy-id to run a proxy that is registered with the agent,\nor -service to describe one by options. " +
		"Its token needs write on the service,\nand read on its upstreams and their nodes.\n\n" +
		"With -gateway it runs the gateway that -service names. -register registers that too.\n\n" +
		"SIGINT or SIGTERM stops it accepting, and lets open connections end. A second\nsignal ends it at once.",
	Examples: []string{"-sidecar-for=web-1", "-service=web -upstream=db:9191", "-service=db -listen=:8443 -service-addr=127.0.0.1:5432 -register",
		"-gateway=ingress -register -service=edge -address=:8443"},
	Reach: command.Cluster,
	Setup: connectProxy,
}

func connectProxy(f *command.Flags) command.Action {
	var config proxy.Config
	f.StringVar(&config.SidecarFor, "sidecar-for", "", "The `ID` of the service whose sidecar to run (CONNECT_SIDECAR_FOR)")
	f.StringVar(&config.ProxyID, "proxy-id", "", "The `ID` of the registered proxy to run (CONNECT_PROXY_ID)")
	service := f.String("service", "", "The `name` of the service to stand for, without a registration, or of the gateway")
	upstreams := f.List("upstream", "With -service, an `upstream` as NAME:[ADDRESS:]PORT, where NAME.query is a prepared query")
	listen := f.String("listen", "", "With -service, the `address` on which to take connections from the mesh")
	local := f.String("service-addr", "", "With -listen, the `address` of the service")
	f.BoolVar(&config.Register, "register", false, "With -listen or -gateway, register the proxy with the agent while it runs")
	f.StringVar(&config.RegisterID, "register-id", "", "With -register, a `suffix` that tells its ID from those of other proxies")
	f.DurationVar(&config.DrainTimeout, "drain-timeout", 30*time.Second, "How long open connections have to end after a signal")
	f.StringVar(&config.MetricsAddress, "metrics-addr", "", "The `address` on which to serve /metrics for Prometheus")
	f.StringVar(&config.AccessLog, "access-log", "", "Where to write a line for each request: `stdout|stderr|FILE`")
	f.StringVar(&config.ReportPath, "report-path", "", "For a job's sidecar: the `path` at -http-addr that gets a PUT once the proxy listens")
	var gateway gatewayFlags
	gateway.declare(f, &config)
	level := f.String("log-level", "info", "The least level to log: `trace|debug|info|warn|error`")
	asJSON := f.Bool("log-json", false, "Log in JSON")
	return func(c *command.Call) (err error) {
		if config.SidecarFor+config.ProxyID+*service+gateway.kind == "" {
			config.SidecarFor = os.Getenv("CONNECT_SIDECAR_FOR")
			config.ProxyID = os.Getenv("CONNECT_PROXY_ID")
		}
		least := hclog.LevelFromString(*level)
		if strings.EqualFold(*level, "err") {
			least = hclog.Error
		}
		registered := config.SidecarFor != "" || config.ProxyID != ""
		switch {
		case least == hclog.NoLevel:
			return errors.New("-log-level must be trace, debug, info, warn or error")
		case config.DrainTimeout < 0:
			return errors.New("-drain-timeout cannot be negative")
		case config.DeregisterAfter != 0 && !config.Register:
			return errors.New("-deregister-after-critical needs -register")
		case gateway.kind != "":
			if err := gateway.apply(f, &config, *service); err != nil {
				return err
			}
		case f.Given("address", "wan-address", "bind-address"):
			return errors.New("-address, -wan-address and -bind-address go with -gateway")
		case registered == (*service != ""), config.SidecarFor != "" && config.ProxyID != "":
			return errors.New("give exactly one of -sidecar-for, -proxy-id and -service")
		case registered && f.Given("upstream", "listen", "service-addr", "register", "register-id"):
			return errors.New("-upstream, -listen, -service-addr and -register go with -service: a registered proxy takes its settings from its registration")
		case config.Register && *listen == "" || config.RegisterID != "" && !config.Register:
			return errors.New("-register needs -listen, and -register-id needs -register")
		case *service != "":
			if config.Static, err = describeProxy(*service, *listen, *local, *upstreams); err != nil {
				return err
			}
		}
		if _, _, err := net.SplitHostPort(config.MetricsAddress); config.MetricsAddress != "" && err != nil {
			return errors.New("-metrics-addr must be a host and a port, such as :9102")
		}
		for _, name := range envoyFlags {
			if f.Given(name) {
				c.Warnf("Warning: -%s is ignored: Muster's proxy is not Envoy", name)
			}
		}
		config.Agent = c.Direct()
		config.Logger = hclog.New(&hclog.LoggerOptions{Name: "proxy", Level: least, JSONFormat: *asJSON, Output: c.Stdout})
		runProxy(config)
		return nil
	}
}

// runProxy has the first signal drain the proxy, and the second end it.
func runProxy(config proxy.Config) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	abort, end := context.WithCancel(context.Background())
	defer end()
	serving, drain := context.WithCancel(abort)
	defer drain()
	go func() {
		for _, next := range []context.CancelFunc{drain, end} {
			select {
			case <-signals:
				next()
			case <-abort.Done():
			}
		}
	}()
	proxy.Run(serving, abort, config)
}

// describeProxy returns the registration that the options stand for.
func describeProxy(service, listen, local string, upstreams []string) (*api.AgentService, error) {
	spec := &api.AgentServiceConnectProxyConfig{DestinationServiceName: service}
	static := &api.AgentService{Kind: api.ServiceKindConnectProxy, Proxy: spec}
	var err error
	switch {
	case (listen == "") != (local == ""):
		return nil, errors.New("-listen and -service-addr go together")
	case listen == "" && len(upstreams) == 0:
		return nil, errors.New("-service needs -upstream or -listen")
	case listen != "":
		if static.Address, static.Port, err = hostAndPort(listen); err != nil {
			return nil, fmt.Errorf("-listen: %w", err)
		}
		if spec.LocalServiceAddress, spec.LocalServicePort, err = hostAndPort(local); err != nil {
			return nil, fmt.Errorf("-service-addr: %w", err)
		}
	}
	bound := map[string]bool{}
	for _, text := range upstreams {
		u, err := parseUpstream(text)
		if err != nil {
			return nil, fmt.Errorf("-upstream %q: %w", text, err)
		}
		address := net.JoinHostPort(u.LocalBindAddress, strconv.Itoa(u.LocalBindPort))
		if bound[address] {
			return nil, fmt.Errorf("two upstreams listen on %s", address)
		}
		spec.Upstreams = append(spec.Upstreams, u)
		bound[address] = true
	}
	return static, nil
}

func parseUpstream(text string) (u api.Upstream, err error) {
	name, address, _ := strings.Cut(text, ":")
	if query, ok := strings.CutSuffix(name, ".query"); ok {
		u.DestinationName = query
		u.DestinationType = api.UpstreamDestTypePreparedQuery
	} else {
		u.DestinationName = strings.TrimSuffix(name, ".service")
	}
	if u.DestinationName == "" || address == "" {
		return u, errors.New("expected NAME:PORT or NAME:ADDRESS:PORT")
	}
	u.LocalBindAddress, u.LocalBindPort, err = hostAndPort(address)
	u.LocalBindAddress = cmp.Or(u.LocalBindAddress, "127.0.0.1")
	return u, err
}

// hostAndPort reads an address whose host is optional.
func hostAndPort(text string) (string, int, error) {
	if !strings.Contains(text, ":") {
		text = ":" + text
	}
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return "", 0, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return "", 0, fmt.Errorf("%q is not a port", digits)
	}
	return host, int(port), nil
}
