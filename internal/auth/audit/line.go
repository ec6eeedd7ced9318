package audit

import (
	"strings"
	"time"

	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// The most bytes that a line keeps of what a client chose.
const (
	maxPath = 2048
	maxName = 256
)

// A Line is one line of the log: a request or, if Dropped is set, a gap.
type Line struct {
	Time      time.Time `json:"time"`
	API       string    `json:"api,omitempty"`
	Method    string    `json:"method,omitempty"`
	Path      string    `json:"path,omitempty"`
	Namespace string    `json:"namespace,omitempty"`
	Remote    string    `json:"remote,omitempty"`
	Via       string    `json:"via,omitempty"`
	route.AuditedToken
	Status   int    `json:"status,omitempty"`
	Decision string `json:"decision,omitempty"`
	Missing  string `json:"missing,omitempty"`
	Filtered bool   `json:"filtered,omitempty"`
	Dropped  int64  `json:"dropped,omitempty"`
}

var apiNames = [...]string{wire.Consul: "consul", wire.Nomad: "nomad"}

func newLine(a route.AuditEvent) *Line {
	a.Slot = clip(a.Slot, maxName)
	if a.Flag != "" {
		a.Path += "?" + a.Flag
	}
	return &Line{
		Time: time.Now().UTC(), API: apiNames[a.API], Method: clip(a.Method, maxName), Path: clip(a.Path, maxPath),
		Namespace: clip(a.Namespace, maxName), Remote: a.Remote, Via: clip(a.Via, maxName), AuditedToken: a.AuditedToken,
		Status: a.Status, Decision: a.Decision, Missing: a.Missing, Filtered: a.Filtered,
	}
}

// clip always copies, or a waiting line would keep its whole request in memory.
func clip(text string, limit int) string {
	if len(text) > limit {
		return text[:limit] + "…"
	}
	return strings.Clone(text)
}
