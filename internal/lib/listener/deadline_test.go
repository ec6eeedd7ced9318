package listener

import (
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestALateDeadlineActsAsAPromptOne(t *testing.T) {
	for name, c := range map[string]struct {
		before, during []time.Duration // deadlines set before the read, and a second into it; 0 is none
		took           time.Duration   // a byte comes after a minute
	}{
		"none":            {took: time.Minute},
		"the last counts": {before: []time.Duration{time.Hour, 5 * time.Second}, took: 5 * time.Second},
		"cleared":         {before: []time.Duration{-time.Hour, time.Second, 0}, took: time.Minute},
		"long past":       {before: []time.Duration{-time.Hour}},
		"called off":      {during: []time.Duration{-time.Hour}, took: time.Second},
		"put off":         {before: []time.Duration{2 * time.Second}, during: []time.Duration{9 * time.Second}, took: 9 * time.Second},
		"cleared later":   {before: []time.Duration{2 * time.Second}, during: []time.Duration{0}, took: time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			began := time.Now()
			conn := &thriftyConn{Conn: near, opened: began}
			set := func(deadlines []time.Duration) {
				for _, after := range deadlines {
					deadline := began.Add(after)
					if after == 0 {
						deadline = time.Time{}
					}
					_ = conn.SetDeadline(deadline)
				}
			}
			set(c.before)
			time.AfterFunc(time.Second, func() { set(c.during) })
			time.AfterFunc(time.Minute, func() { _, _ = far.Write([]byte("x")) })
			_, err := conn.Read(make([]byte, 1))
			if took := time.Since(began); took != c.took || errors.Is(err, os.ErrDeadlineExceeded) != (took < time.Minute) {
				t.Errorf("%s: the read took %v, want %v: %v", name, took, c.took, err)
			}
			_ = near.Close()
		})
	}
}
