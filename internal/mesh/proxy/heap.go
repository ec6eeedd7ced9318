package proxy

import "time"

// A proxy's heap is small, so by default a busy one collects it dozens of times a second.
const (
	busyHeadroom     = 16 << 20
	busyInterval     = time.Second // between collections
	defaultGCPercent = 100
)

// gcPercent gives the heap more room while collections follow each other closely. An idle proxy stays small.
func gcPercent(live uint64, interval time.Duration) int {
	if interval > busyInterval {
		return defaultGCPercent
	}
	return max(defaultGCPercent, int(busyHeadroom/live)*100)
}
