package doctor

import "time"

// backups judges the leader's scheduled snapshots. A new leader saves one at once, so a failure of its own, or a long silence, is a fault.
func (o *Outcome) backups(f Facts) {
	s := f.Backups
	last := "it has none"
	var saved time.Time
	if s.Last != nil {
		saved = s.Last.Time
		last = "its last is from " + saved.UTC().Format(time.RFC3339)
	}
	switch overdue := 2*time.Duration(s.Interval) + time.Minute; {
	case s.Interval == 0:
	case s.LastFailure != nil && s.LastFailure.Time.After(saved):
		o.find(Backup, "The leader cannot save its scheduled snapshot, and "+last+": "+s.LastFailure.Error, "Mend that cause. It tries again within a minute.")
	case s.Last != nil && f.Now.Sub(saved) > overdue:
		o.find(Backup, "The leader has missed its scheduled snapshots: "+last+".", "Read its log, and see that snapshots.path does not hang. Meanwhile: muster snapshot save FILE")
	}
}
