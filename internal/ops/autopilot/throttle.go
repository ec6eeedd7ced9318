package autopilot

import "time"

// A logThrottle repeats a message about a lasting condition only every repeatLogEvery. It holds when each was last logged.
type logThrottle map[string]time.Time

const repeatLogEvery = 30 * time.Second

// once calls log, unless it did so recently for the same message.
func (t logThrottle) once(message string, log func()) {
	for old, at := range t {
		if time.Since(at) > repeatLogEvery {
			delete(t, old)
		}
	}
	if _, recent := t[message]; !recent {
		t[message] = time.Now()
		log()
	}
}
