package cluster

import (
	"io"
	"time"
)

const (
	minCompactedBytes = 32 << 20
	maxTrailingBytes  = 256 << 20
	minTrailing       = 64
)

// compactBySize takes a snapshot when the log has outgrown the state. Raft itself counts entries, and
// one may hold a thousand writes: by that measure a restart could replay gigabytes, and the disk keep them.
func (s *Server) compactBySize() {
	trailing := s.raft.ReloadableConfig().TrailingLogs
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ticks:
		case <-s.stopped.Done():
			return
		}
		bytes, entries := s.fsm.bytes.Load(), s.fsm.entries.Load()
		if bytes < max(minCompactedBytes, s.fsm.stateBytes.Load()) {
			continue
		}
		tuned := s.raft.ReloadableConfig()
		tuned.TrailingLogs = min(trailing, uint64(max(minTrailing, maxTrailingBytes*entries/bytes)))
		if s.raft.ReloadConfig(tuned) == nil {
			_ = await(s.stopped.Done(), s.raft.Snapshot()) // Raft logs a failure
		}
	}
}

type countingWriter struct {
	to      io.Writer
	written int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.written += int64(len(p))
	return w.to.Write(p)
}
