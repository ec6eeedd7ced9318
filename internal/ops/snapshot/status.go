package snapshot

import (
	"fmt"
	"time"

	"muster/internal/acl"
	"muster/internal/api/link"
	"muster/internal/api/route"
	"muster/internal/api/wire"
)

// StatusPath is the route, on both APIs, that answers with a Status.
const StatusPath = "/v1/muster/snapshot/status"

// A Status is what the servers that answer know of scheduled snapshots.
type Status struct {
	// Interval is the shortest that any of them has, and 0 if none has a schedule.
	Interval wire.Duration
	// Last is the newest archive that any of them has, or nil.
	Last *Saved
	// LastFailure is the newest since they started, or nil. If it is older than Last, a later attempt has succeeded.
	LastFailure *Failure
	// Unanswered counts the servers that could not be asked, and that may have a newer archive.
	Unanswered int
}

// Saved describes a scheduled snapshot.
type Saved struct {
	Time      time.Time
	Server    string // the name of a server that has the file
	File      string
	Encrypted bool
	// Own says that Server has taken it since it started. Otherwise it did so earlier, or shares the directory with the server that did.
	Own bool
}

// A Failure is a scheduled snapshot that failed.
type Failure struct {
	Time          time.Time
	Server, Error string
}

// merge adds another server's status.
func (s *Status) merge(other Status) {
	if s.Interval == 0 || other.Interval != 0 && other.Interval < s.Interval {
		s.Interval = other.Interval
	}
	if last := other.Last; last != nil && (s.Last == nil || last.Time.After(s.Last.Time) || last.Time.Equal(s.Last.Time) && last.Own) {
		s.Last = last
	}
	if failure := other.LastFailure; failure != nil && (s.LastFailure == nil || failure.Time.After(s.LastFailure.Time)) {
		s.LastFailure = failure
	}
	s.Unanswered += other.Unanswered
}

// Status returns this server's part.
func (s *Schedule) Status() Status {
	if s.Interval == 0 {
		return Status{}
	}
	status := Status{Interval: wire.Duration(s.Interval), LastFailure: s.lastFailure.Load()}
	saved, _ := s.list(time.Now()) // the leader reports a directory that cannot be read when it saves
	if len(saved) > 0 {
		last := saved[len(saved)-1]
		status.Last = &Saved{Time: last.at, Server: s.NodeName, File: s.path(last), Encrypted: last.encrypted, Own: last.at.Unix() == s.lastSaved.Load()}
	}
	return status
}

// StatusRoutes returns the route at StatusPath for the API that servers leads to. A client agent, whose Server is nil, serves it too.
func (s *Schedule) StatusRoutes(servers *link.Link) []route.Route {
	need := acl.OperatorRead.Need()
	if servers.API == wire.Nomad {
		need = acl.NomadOperatorRead.Need()
	}
	return []route.Route{{
		Pattern: "GET " + StatusPath, Doc: "Show the last scheduled snapshot, and the last failure (`?local`)", Needs: []acl.Need{need}, Runs: route.OnEveryAgent,
		Handle: func(r *route.Request) (any, error) {
			if servers.API == wire.Nomad { // the router does not check ?region on a route that runs on every agent
				if err := r.CheckRegion(r.Query.Get("region")); err != nil {
					return nil, err
				}
			}
			status := s.Status()
			if r.Query.Has("local") {
				return status, nil
			}
			for _, reply := range route.AskServers[Status](r, servers, s.Server, StatusPath, nil) {
				switch {
				case reply.Err == nil:
					status.merge(reply.Value)
				case s.Server == nil:
					return nil, fmt.Errorf("ask a server: %w", reply.Err)
				default:
					status.Unanswered++
				}
			}
			return status, nil
		},
	}}
}
