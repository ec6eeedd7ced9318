package clustercmd

import (
	"cmp"
	"time"

	"muster/internal/api/client"
	"muster/internal/auth/enrol"
	"muster/internal/cli/command"
	"muster/internal/ops/snapshot"
)

var statusCommand = &command.Command{
	Name:     "status",
	Summary:  "Show the machines, their versions and certificates, and the last backup",
	Help:     "It needs operator:read, and shows the machines on which the token has node:read.",
	Examples: []string{"", "-format json"},
	Reach:    command.Agent,
	Setup: func(f *command.Flags) command.Action {
		asJSON := f.Format()
		return func(c *command.Call) error {
			var status struct {
				enrol.Status
				Backups snapshot.Status
			}
			if err := call(c, client.Request{Path: snapshot.StatusPath}, &status.Backups); err != nil {
				return err
			}
			c.Listing()
			if err := call(c, client.Request{Path: enrol.StatusPath}, &status.Status); err != nil {
				return err
			}
			if *asJSON {
				return c.JSON(status)
			}
			printMembers(c, status.Members)
			c.Printf("\n")
			c.Table(1, append(keyRows(status.Status), backupRows(status.Backups)...))
			return nil
		}
	},
}

func printMembers(c *command.Call, members []enrol.MemberStatus) {
	rows := [][]string{{"Name", "Address", "Role", "Status", "Version", "Certificate"}}
	for _, m := range members {
		role := roleName(m.Server)
		if m.Leader {
			role += " (leader)"
		} else if m.Server && !m.Voter {
			role += " (no vote)"
		}
		rows = append(rows, []string{m.Name, m.Address, role, m.Status, cmp.Or(m.Version, "-"), describeCertificate(m)})
	}
	c.Table(2, rows)
}

func describeCertificate(m enrol.MemberStatus) string {
	text := "until " + formatTime(m.CertificateExpires)
	switch {
	case m.CertificateExpires.IsZero():
		return "-"
	case m.CertificateExpires.Before(time.Now()):
		return "expired at " + formatTime(m.CertificateExpires)
	case !m.KeysCurrent:
		return text + "; keys not confirmed"
	}
	return text
}

func keyRows(s enrol.Status) [][]string {
	rows := [][]string{{"Datacenter:", s.Datacenter}}
	if s.Keys == nil {
		return append(rows, []string{"Keys:", "configured by hand; `muster doctor` checks the certificates"})
	}
	rows = append(rows,
		[]string{"CA:", "made " + formatTime(s.Keys.CAMade) + ", valid until " + formatTime(s.Keys.CAExpires)},
		[]string{"Gossip key:", "made " + formatTime(s.Keys.GossipKeyMade)},
	)
	if s.Keys.Rotating {
		rows = append(rows, []string{"Rotation:", "under way"})
	}
	return rows
}

func backupRows(s snapshot.Status) [][]string {
	last := "none yet"
	switch {
	case s.Interval == 0:
		last = "none are scheduled"
	case s.Last != nil:
		last = formatTime(s.Last.Time) + ", on " + s.Last.Server + " in " + s.Last.File
	}
	if s.Unanswered > 0 {
		last += " (" + countOf(s.Unanswered, "server") + " did not answer)"
	}
	rows := [][]string{{"Last backup:", last}}
	if f := s.LastFailure; f != nil && (s.Last == nil || f.Time.After(s.Last.Time)) {
		rows = append(rows, []string{"Backup failed:", formatTime(f.Time) + ", on " + f.Server + ": " + f.Error})
	}
	return rows
}
