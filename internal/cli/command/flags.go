package command

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"

	"muster/internal/lib/hcltree"
)

// Flags is a flag set with the kinds of flag that commands share.
type Flags struct{ *flag.FlagSet }

func newFlags() *Flags {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	return &Flags{set}
}

// override declares a flag that replaces a value from the environment, without showing that in help.
func (f *Flags) override(target *string, name, usage string) {
	f.Func(name, usage, func(value string) error {
		*target = cmp.Or(value, *target)
		return nil
	})
}

// List declares a flag that may be repeated.
func (f *Flags) List(name, usage string) *[]string {
	var list []string
	f.Func(name, usage+"; may be repeated", func(value string) error {
		list = append(list, value)
		return nil
	})
	return &list
}

// Map declares a key=value flag that may be repeated.
func (f *Flags) Map(name, usage string) map[string]string {
	pairs := map[string]string{}
	f.Func(name, usage+", as `key=value`; may be repeated", func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("want key=value")
		}
		pairs[key] = value
		return nil
	})
	return pairs
}

// Format declares -format. The result says whether it asks for JSON.
func (f *Flags) Format() (asJSON *bool) {
	asJSON = new(bool)
	f.Func("format", "Output format, `pretty|json` (default pretty)", func(format string) error {
		*asJSON = format == "json"
		if !*asJSON && format != "pretty" {
			return errors.New("want pretty or json")
		}
		return nil
	})
	return asJSON
}

// Given reports whether any of the named flags was on the command line.
func (f *Flags) Given(names ...string) (given bool) {
	f.Visit(func(option *flag.Flag) { given = given || slices.Contains(names, option.Name) })
	return given
}

func (f *Flags) parse(args []string) error {
	err := f.Parse(args)
	if err == nil {
		return nil
	}
	var names []string
	f.VisitAll(func(option *flag.Flag) { names = append(names, option.Name) })
	if name, ok := strings.CutPrefix(err.Error(), "flag provided but not defined: -"); ok && names != nil {
		return fmt.Errorf("%w. Did you mean -%s?", err, hcltree.Nearest(name, names))
	}
	return err
}
