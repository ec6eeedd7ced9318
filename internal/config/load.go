package config

import (
	"errors"
	"slices"

	"muster/internal/discovery/local"
)

// Load reads the arguments of the agent command and the files that they name.
// Calling it again is a reload. For -h it returns flag.ErrHelp.
func Load(args []string) (*Config, []Warning, error) {
	line, err := parseFlags(args)
	if err != nil {
		return nil, nil, err
	}
	return line.build()
}

// Validate checks files and directories as Load would if they were its only
// arguments. format is the value of -config-format, and may be empty.
func Validate(paths []string, format string) ([]Warning, error) {
	args := []string{"-config-format", format}
	for _, path := range paths {
		args = append(args, "-config-file", path)
	}
	_, warnings, err := Load(args)
	return warnings, err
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

func (line *commandLine) build() (*Config, []Warning, error) {
	b := newBuilder(line.dev)
	for _, merge := range slices.Concat(line.files, line.settings, line.fragments) {
		merge(b)
	}
	b.mergeOldKeys()
	if b.faults == nil { // otherwise values are missing, and the complaints would mislead
		b.finish()
	}
	if b.faults != nil {
		return nil, b.warnings, errors.Join(b.faults...)
	}
	return &b.Config, b.warnings, nil
}
