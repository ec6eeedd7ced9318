// Package quantity reads numbers with the units that Nomad documents for devices, such as "2 GiB".
package quantity

import (
	"cmp"
	"math"
	"strconv"
	"strings"
)

// A Quantity is a number and its unit, which may be empty.
type Quantity struct {
	Number float64
	Unit   string
}

// A unit is a multiple of a base unit.
type unit struct {
	base   string
	factor float64
}

var (
	sizes = map[string]float64{
		"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40, "PiB": 1 << 50, "EiB": 1 << 60,
		"kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12, "PB": 1e15, "EB": 1e18,
	}
	otherUnits = map[string]unit{
		"": {"", 1}, "MHz": {"MHz", 1}, "GHz": {"MHz", 1e3},
		"mW": {"mW", 1}, "W": {"mW", 1e3}, "kW": {"mW", 1e6}, "MW": {"mW", 1e9}, "GW": {"mW", 1e12},
	}
)

func unitNamed(name string) (unit, bool) {
	size, _ := strings.CutSuffix(name, "/s")
	if factor, ok := sizes[size]; ok {
		return unit{"B" + strings.TrimPrefix(name, size), factor}, true
	}
	u, ok := otherUnits[name]
	return u, ok
}

// Parse reads a decimal number, and a unit if one follows it. It reports false for any other text.
func Parse(text string) (Quantity, bool) {
	text = strings.TrimSpace(text)
	rest := strings.TrimLeft(text, "+-.0123456789")
	number, err := strconv.ParseFloat(strings.TrimSuffix(text, rest), 64)
	q := Quantity{number, strings.TrimSpace(rest)}
	_, known := unitNamed(q.Unit)
	return q, err == nil && known
}

// Compare orders two quantities, and reports false if they are not of one kind.
func Compare(a, b Quantity) (order int, ok bool) {
	first, _ := unitNamed(a.Unit)
	second, _ := unitNamed(b.Unit)
	x := a.Number * first.factor
	y := b.Number * second.factor
	if math.Abs(x-y) <= 1e-14*math.Abs(x) && !math.IsInf(x, 0) { // 1.1 GHz is 1100 MHz, though not in binary
		return 0, first.base == second.base
	}
	return cmp.Compare(x, y), first.base == second.base
}
