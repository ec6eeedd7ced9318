package ca

import (
	"slices"
	"strings"
	"time"

	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/lib/hcltree"
	"muster/internal/store"
)

func readSettings(r *route.Request) (any, error) {
	row := storedSettings(r.State)
	return struct {
		Provider string
		Config   settingsReply
		store.Stamp
	}{provider, row.Settings.reply(), row.Stamp}, nil
}

// A Configuration is the body that sets the CA's settings.
type Configuration struct {
	Provider                 string
	Config                   Settings
	ForceWithoutCrossSigning bool
}

// Keys that Consul's own replies hold, and that are safe to ignore. The echoedKeys are ignored silently, the ignoredKeys with a warning.
var (
	echoedKeys  = []string{"createindex", "modifyindex", "state"}
	ignoredKeys = []string{"config.intermediatecertttl", "config.rotationperiod", "config.csrmaxconcurrent", "config.skipvalidate", "config.clusterid"}
)

// ParseConfiguration reads JSON or HCL, with keys in CamelCase or snake_case.
func ParseConfiguration(text []byte) (c Configuration, warnings []string, err error) {
	tree, err := hcltree.Parse(text)
	if err != nil {
		return c, nil, err
	}
	var unknown error
	err = hcltree.Decoder{Nanoseconds: true, Unknown: func(path string, member hcltree.Field, known []string) {
		switch key := hcltree.Fold(path); {
		case member.Value.IsZero(), slices.Contains(echoedKeys, key), unknown != nil:
		case slices.Contains(ignoredKeys, key):
			warnings = append(warnings, member.Name+" is ignored: Muster's CA has no such setting")
		default:
			unknown = hcltree.Errorf(member.Line, "unknown key %.100q; the nearest known key is %q", member.Name, hcltree.Nearest(member.Name, known))
		}
	}}.Decode(tree, &c)
	switch {
	case err != nil:
		return c, nil, err
	case !strings.EqualFold(c.Provider, provider):
		return c, nil, wire.BadRequest("the Provider %.64q is not supported: Muster has the built-in CA only, whose name is %q", c.Provider, provider)
	case unknown != nil:
		return c, nil, unknown
	}
	return c, warnings, c.Config.Normalize()
}

func (ca *CA) writeSettings(r *route.Request) (any, error) {
	always, err := r.Bool("rotate")
	if err != nil {
		return nil, err
	}
	body, err := r.Document()
	if err != nil {
		return nil, err
	}
	asked, warnings, err := ParseConfiguration(body)
	var c change
	if err == nil {
		c, err = ca.plan(r.State, asked.Config, rotation{always, asked.ForceWithoutCrossSigning}, time.Now())
	}
	if err != nil {
		return nil, wire.BadRequest("Invalid CA configuration: %v", err)
	}
	if c.Root != nil && roots.Len(r.State) >= maxRoots {
		return nil, wire.Conflict("The mesh trusts %d roots already: an old one goes when its last leaf has expired", maxRoots)
	}
	for _, warning := range warnings {
		r.Warn(warning)
	}
	if _, err := configure.Run(r.Context(), r, c); err != nil {
		return nil, err
	}
	if c.Root != nil {
		ca.Logger.Info("rotated the mesh's root", "old", c.Against, "new", c.Root.ID, "accessor", r.Caller.Accessor)
	}
	return nil, nil
}
