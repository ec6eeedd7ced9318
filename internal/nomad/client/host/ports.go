package host

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// PortRanges is a valid text such as "22,80,8500-8600".
type PortRanges string

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *PortRanges) UnmarshalText(text []byte) error {
	if _, ok := PortRanges(text).expand(); !ok {
		return errors.New(`expected ports and ranges from 1 to 65535, such as "22,80,8500-8600"`)
	}
	*p = PortRanges(text)
	return nil
}

// Ports returns each port once, in order.
func (p PortRanges) Ports() []int {
	ports, _ := p.expand()
	return ports
}

func (p PortRanges) expand() (ports []int, ok bool) {
	var ranges [][2]int
	for part := range strings.SplitSeq(strings.ReplaceAll(string(p), " ", ""), ",") {
		if part == "" {
			continue
		}
		first, last, isRange := strings.Cut(part, "-")
		if !isRange {
			last = first
		}
		from, badFrom := strconv.ParseUint(first, 10, 16)
		to, badTo := strconv.ParseUint(last, 10, 16)
		if badFrom != nil || badTo != nil || from == 0 || to < from {
			return nil, false
		}
		ranges = append(ranges, [2]int{int(from), int(to)})
	}
	slices.SortFunc(ranges, func(a, b [2]int) int { return a[0] - b[0] })
	next := 0
	for _, r := range ranges {
		for next = max(next, r[0]); next <= r[1]; next++ {
			ports = append(ports, next)
		}
	}
	return ports, true
}
