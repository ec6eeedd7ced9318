// Package usage answers who may do what, and records what each token has done.
//
// Every agent has a [Tracker], which records the needs that it allowed and reports
// the new ones to the leader. The leader stores only what is new to it, so a
// token that repeats itself costs no write beyond its time of last use.
package usage

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/store"
)

// The bounds on stored use. Past them a record says that it is incomplete.
const (
	maxPerPermission = 4096
	maxPerToken      = 16_384
	maxBytesPerToken = 4 << 20
	maxStoredBytes   = 64 << 20
	minPerToken      = 32 // needs that a token keeps even when other tokens have taken all of maxStoredBytes
	maxNameBytes     = 4096
	// lastUseResolution is how far the time of last use must move to be worth a write.
	lastUseResolution = 30 * time.Second
)

// A Usage is what one token has been granted, or in a report a part of that.
type Usage struct {
	AccessorID  string
	First, Last time.Time
	Needs       []acl.Need `json:",omitempty"` // sorted, once stored
	// Beyond has, for each permission whose names did not all fit, the common prefix of the names that were left out.
	Beyond []acl.Need `json:",omitempty"`
	// Lost is set if some use went unrecorded altogether.
	Lost bool `json:",omitempty"`
}

// Complete reports whether Needs holds all that the agents have reported.
func (u *Usage) Complete() bool { return !u.Lost && len(u.Beyond) == 0 }

// A storedSize is the one row that counts the bytes of all stored needs.
type storedSize struct{ Bytes int }

var (
	usages      = store.NewTable("acl-usage", func(u *Usage) string { return u.AccessorID })
	storedSizes = store.NewTable("acl-usage-meter", func(*storedSize) string { return "" })
	recordUsage = store.NewCommand("acl-usage/record", func(tx *store.Tx, reports []*Usage) (struct{}, error) {
		for _, report := range reports {
			if next, grown := merged(tx.Snapshot, report); next != nil {
				usages.Put(tx, next)
				addStoredBytes(tx, grown)
			}
		}
		return struct{}{}, nil
	})
)

func init() {
	identity.OnTokenDeleted("50-delete-usage", func(tx *store.Tx, accessor string) {
		if gone := usages.Delete(tx, accessor); gone != nil {
			addStoredBytes(tx, -size(gone.Needs...))
		}
	})
}

func storedBytes(s *store.Snapshot) int { return cmp.Or(storedSizes.Get(s, ""), &storedSize{}).Bytes }

func addStoredBytes(tx *store.Tx, bytes int) {
	if bytes != 0 {
		storedSizes.Put(tx, &storedSize{storedBytes(tx.Snapshot) + bytes})
	}
}

func size(needs ...acl.Need) (bytes int) {
	const needBytes = 96
	for _, need := range needs {
		bytes += needBytes + len(need.Name) + len(need.Path)
	}
	return bytes
}

// merged returns a token's row with report taken in, and by how many bytes it grew; or nil if that would change nothing.
func merged(s *store.Snapshot, report *Usage) (_ *Usage, grown int) {
	if !identity.HasAccessor(s, report.AccessorID) {
		return nil, 0
	}
	old := cmp.Or(usages.Get(s, report.AccessorID), &Usage{AccessorID: report.AccessorID, First: report.First})
	room := min(maxStoredBytes-storedBytes(s), maxBytesPerToken-size(old.Needs...))
	next := *old
	next.Lost = old.Lost || report.Lost
	next.Beyond = slices.Clone(old.Beyond)
	if report.Last.After(old.Last) {
		next.Last = report.Last
	}
	var added []acl.Need
	counts := map[acl.Permission]int{}
	for _, need := range slices.Compact(slices.SortedFunc(slices.Values(report.Needs), compareNeeds)) {
		if _, known := slices.BinarySearchFunc(old.Needs, need, compareNeeds); known {
			continue
		}
		if counts[need.Permission] == 0 {
			counts[need.Permission] = old.count(need.Permission)
		}
		held := len(old.Needs) + len(added)
		if counts[need.Permission] >= maxPerPermission || held >= maxPerToken || held >= minPerToken && grown+size(need) > room {
			next.overflow(need)
			continue
		}
		added = append(added, need)
		grown += size(need)
		counts[need.Permission]++
	}
	if added != nil {
		next.Needs = slices.Concat(old.Needs, added)
		slices.SortFunc(next.Needs, compareNeeds)
	} else if next.Lost == old.Lost && slices.Equal(next.Beyond, old.Beyond) && next.Last.Sub(old.Last) < lastUseResolution {
		return nil, 0
	}
	return &next, grown
}

// addsNeeds reports whether report would change more of its token's row than the times.
func addsNeeds(s *store.Snapshot, report *Usage) bool {
	old := cmp.Or(usages.Get(s, report.AccessorID), &Usage{})
	next, grown := merged(s, report)
	return next != nil && (grown > 0 || next.Lost != old.Lost || !slices.Equal(next.Beyond, old.Beyond))
}

func (u *Usage) count(permission acl.Permission) int {
	from, _ := slices.BinarySearchFunc(u.Needs, permission.Need(), compareNeeds)
	to, _ := slices.BinarySearchFunc(u.Needs, (permission + "\x00").Need(), compareNeeds)
	return to - from
}

func (u *Usage) overflow(need acl.Need) {
	i := slices.IndexFunc(u.Beyond, func(other acl.Need) bool { return other.Permission == need.Permission })
	if i < 0 {
		u.Beyond = append(u.Beyond, acl.Need{Permission: need.Permission, Name: need.Name, Path: need.Path, Scope: acl.Tree})
		return
	}
	b := &u.Beyond[i]
	if b.Path != "" && b.Name != need.Name { // variables of several namespaces
		need.Name, need.Path = "", ""
	}
	b.Name = commonPrefix(b.Name, need.Name)
	b.Path = commonPrefix(b.Path, need.Path)
}

func commonPrefix(a, b string) string {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return strings.ToValidUTF8(a[:n], "")
}

func compareNeeds(a, b acl.Need) int {
	order := cmp.Or(cmp.Compare(a.Permission, b.Permission), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Path, b.Path), cmp.Compare(a.Scope, b.Scope))
	switch {
	case order != 0 || a.Sidecar == b.Sidecar:
		return order
	case a.Sidecar:
		return 1
	}
	return -1
}
