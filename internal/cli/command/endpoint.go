package command

import (
	"errors"
	"flag"
	"os"

	"github.com/hashicorp/consul/api"

	"muster/internal/api/client"
)

// Endpoint returns a raw client of the API that the command talks to. If the command's Reach is Either, and
// neither the options nor the environment say which API is meant, it is Nomad's if aboutNomad.
func (c *Call) Endpoint(aboutNomad bool) (client.Client, error) {
	if c.Client == nil && c.Nomad == nil {
		if err := c.connect(aboutNomad); err != nil {
			return client.Client{}, err
		}
	}
	if c.Nomad != nil {
		return c.Nomad.Endpoint(), nil
	}
	return c.endpoint(), nil
}

// Endpoints returns a raw client of each API that the command can talk to. If its Reach is Either and the options name one API, it is that alone.
func (c *Call) Endpoints() ([]client.Client, error) {
	if c.connectAll != nil {
		if err := c.connectAll(); err != nil {
			return nil, err
		}
	}
	var all []client.Client
	if c.Client != nil {
		all = append(all, c.endpoint())
	}
	if c.Nomad != nil {
		all = append(all, c.Nomad.Endpoint())
	}
	return all, nil
}

// declareEither declares the connection flags of both APIs. A flag that both have sets its value in both.
func declareEither(f *Flags) func(*Call) error {
	consul := newFlags()
	nomad := newFlags()
	toConsul := Cluster.declare(consul)
	toNomad := Scheduler.declare(nomad)
	for _, set := range []*Flags{consul, nomad} {
		set.VisitAll(func(option *flag.Flag) {
			if f.Lookup(option.Name) != nil || option.Name == "stale" || option.Name == "namespace" {
				return
			}
			inNomad := nomad.Lookup(option.Name)
			if inNomad == nil || inNomad == option {
				f.Var(option.Value, option.Name, option.Usage)
				return
			}
			f.Func(option.Name, option.Usage, func(value string) error {
				return errors.Join(option.Value.Set(value), inNomad.Value.Set(value))
			})
		})
	}
	return func(call *Call) error {
		call.connectAll = func() (err error) {
			forConsul, forNomad := namedAPIs(f)
			if forConsul || !forNomad {
				err = toConsul(call)
			}
			if err == nil && (forNomad || !forConsul) {
				err = toNomad(call)
			}
			return err
		}
		call.connect = func(aboutNomad bool) error {
			useNomad, err := choosesNomad(f, aboutNomad)
			if err != nil {
				return err
			}
			if useNomad {
				return toNomad(call)
			}
			return toConsul(call)
		}
		return nil
	}
}

// namedAPIs reports for which APIs options were given.
func namedAPIs(f *Flags) (consul, nomad bool) {
	return f.Given("http-addr", "token-file", "ca-file", "datacenter"), f.Given("address", "ca-cert", "region", "tls-skip-verify")
}

// choosesNomad reports whether Nomad's API is meant. The flags decide, then the environment, and then aboutNomad.
func choosesNomad(f *Flags, aboutNomad bool) (bool, error) {
	forConsul, forNomad := namedAPIs(f)
	if forConsul && forNomad {
		return false, errors.New("some options are for Consul's API and some for Nomad's: use one kind")
	}
	if !forConsul && !forNomad {
		forConsul = os.Getenv(api.HTTPAddrEnvName)+os.Getenv(api.HTTPTokenEnvName)+os.Getenv(api.HTTPTokenFileEnvName) != ""
		forNomad = os.Getenv("NOMAD_ADDR")+os.Getenv("NOMAD_TOKEN") != ""
	}
	if forConsul == forNomad {
		return aboutNomad, nil
	}
	return forNomad, nil
}
