package config

import (
	"errors"
	"slices"

	"muster/internal/consul/local"
)

// A Program is the name that Muster was started as, which decides whose flags and files it reads.
type Program string

// The programs. Any other name stands for Muster.
const (
	Consul Program = "consul"
	Nomad  Program = "nomad"
	Muster Program = "muster"
)

// Load is Consul.Load.
func Load(args []string) (*Config, []Warning, error) { return Consul.Load(args) }

// Load reads the arguments of the agent command and the files that they name.
// Calling it again is a reload. For -h it returns flag.ErrHelp.
func (p Program) Load(args []string) (*Config, []Warning, error) {
	line, err := parseFlags(p, args)
	if err != nil {
		return nil, nil, err
	}
	if p == Nomad {
		b := newNomadBuilder(nomadCommon(line.dev), false)
		b.NomadOnly = true
		line.mergeInto(b.builder)
		return b.build()
	}
	b := line.build(p)
	if b.faults != nil {
		return nil, b.warnings, errors.Join(b.faults...)
	}
	if !b.hasScheduler {
		return &b.Config, b.warnings, nil
	}
	c, more, err := addScheduler(b, line.scheduler)
	return c, append(b.warnings, more...), err
}

// LoadServices returns the normalized services that files and directories define.
func LoadServices(paths []string) ([]local.Definition, []Warning, error) {
	b := newBuilder(false)
	for _, path := range paths {
		b.mergePath(path, false)
	}
	if b.faults == nil {
		b.EnableLocalScriptChecks = true // the agent decides
		b.normalizeServices()
	}
	if b.isSet("check") {
		b.warn(b.origin("check"), "a check outside a service is ignored")
	}
	if b.faults != nil {
		return nil, b.warnings, errors.Join(b.faults...)
	}
	return b.Services, b.warnings, nil
}

func (line *commandLine) mergeInto(b *builder) {
	for _, merge := range slices.Concat(line.files, line.settings, line.fragments) {
		merge(b)
	}
}

func (line *commandLine) build(p Program) *builder {
	b := newBuilder(line.dev)
	line.mergeInto(b)
	b.hasScheduler = p != Consul && (line.dev || line.scheduler != nil || b.schedulerBlocks != nil)
	if p == Consul && b.schedulerBlocks != nil {
		first := b.schedulerBlocks[0]
		b.fail(origin{first.source, first.value.Line}, "scheduler needs `muster agent`: started as consul, Muster has none")
	}
	b.mergeOldKeys()
	if b.faults == nil { // otherwise values are missing, and the complaints would mislead
		b.finish()
	}
	return b
}
