package cluster

import (
	"time"

	"muster/internal/lib/wait"
)

const (
	minCompactedBytes = 32 << 20  // a smaller log is not worth a snapshot
	maxTrailingBytes  = 256 << 20 // about how much of the log is kept after a snapshot
	minTrailing       = 64        // entries that are kept whatever their size
)

// compactBySize takes a snapshot when the log has outgrown the state. Raft itself only counts entries, and
// an entry may hold a thousand writes, so the log could take gigabytes of disk and a restart would replay them all.
func (s *Server) compactBySize() {
	trailing := s.raft.ReloadableConfig().TrailingLogs
	for wait.Sleep(s.stopped, time.Second) {
		bytes := s.fsm.bytes.Load()
		entries := s.fsm.entries.Load()
		if bytes < max(minCompactedBytes, s.fsm.stateBytes.Load()) {
			continue
		}
		tuned := s.raft.ReloadableConfig()
		tuned.TrailingLogs = min(trailing, uint64(max(minTrailing, maxTrailingBytes*entries/bytes)))
		if err := s.raft.ReloadConfig(tuned); err == nil {
			_ = await(s.stopped.Done(), s.raft.Snapshot()) // Raft logs a failure
		}
	}
}
