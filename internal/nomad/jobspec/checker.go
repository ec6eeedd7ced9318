package jobspec

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

type report struct{ faults, warnings Faults }

// A checker records the faults and warnings of one block or setting of a job. Its path is in a job file's words.
type checker struct {
	*report
	path []string
}

// in returns the checker for a block or setting inside this one.
func (p checker) in(steps ...string) checker { return checker{p.report, slices.Concat(p.path, steps)} }

// nth returns the checker for an unlabelled block, given its index among its kind.
func (p checker) nth(kind string, i int) checker { return p.in(kind, strconv.Itoa(i+1)) }

func (p checker) fail(format string, args ...any) { p.faults.add(p.path, format, args) }

func (p checker) warn(format string, args ...any) { p.warnings.add(p.path, format, args) }

// need reports a fault in setting unless ok. The cause continues the setting's name.
func (p checker) need(ok bool, setting, format string, args ...any) {
	if !ok {
		p.in(setting).fail(setting+" "+format, args...)
	}
}

func (p checker) oneOf(setting, value string, choices ...string) {
	if !slices.Contains(choices, value) {
		p.need(false, setting, "must be one of %s, not %q", strings.Join(choices, ", "), value)
	}
}

func atLeast[T cmp.Ordered](p checker, setting string, value, least T) {
	if value < least {
		p.need(false, setting, "must be at least %v, not %v", least, value)
	}
}

func within[T cmp.Ordered](p checker, setting string, value, least, most T, unit string) {
	if value < least {
		p.need(false, setting, "must be at least %v%s, not %v", least, unit, value)
	} else if value > most {
		p.need(false, setting, "must be at most %v%s, not %v", most, unit, value)
	}
}

// A nameSet holds the names seen so far among blocks of one kind.
type nameSet map[string]bool
