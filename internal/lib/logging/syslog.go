package logging

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	syslogTag     = "consul" // operators' rules filter on it
	syslogBacklog = 1024     // lines; past it they are dropped, and counted
	syslogMaxLine = 8000     // bytes; daemons refuse or cut longer ones
	syslogTimeout = time.Second
	syslogRedial  = time.Second
)

// SyslogConfig describes the local syslog daemon.
type SyslogConfig struct {
	Facility Facility
	Socket   string // if empty, the usual paths are tried
}

// A Facility is one of RFC 5424's.
type Facility int

// Local0 is the default facility.
const Local0 Facility = 16

// UnmarshalText takes a name such as LOCAL0 or daemon.
func (f *Facility) UnmarshalText(text []byte) error {
	facility, known := map[string]Facility{
		"kern": 0, "user": 1, "mail": 2, "daemon": 3, "auth": 4, "syslog": 5, "lpr": 6, "news": 7, "uucp": 8, "cron": 9, "authpriv": 10, "ftp": 11,
		"": Local0, "local0": Local0, "local1": 17, "local2": 18, "local3": 19, "local4": 20, "local5": 21, "local6": 22, "local7": 23,
	}[strings.ToLower(string(text))]
	if !known {
		return errors.New("expected a facility, such as DAEMON or LOCAL0 to LOCAL7")
	}
	*f = facility
	return nil
}

var severities = map[hclog.Level]int{hclog.Error: 3, hclog.Warn: 4, hclog.Info: 5, hclog.Debug: 6, hclog.Trace: 7}

// A syslog sends from a goroutine of its own. It does not use log/syslog, whose
// writes have no deadline and wait for ever on a daemon that has stalled.
type syslog struct {
	SyslogConfig
	report  func(error)
	lines   chan string
	dropped atomic.Int64
	overdue atomic.Bool // closing has waited long enough
	done    chan struct{}

	// These belong to the goroutine.
	conn    net.Conn
	nextTry time.Time
	failing bool
}

func openSyslog(c SyslogConfig, report func(error)) *syslog {
	s := &syslog{SyslogConfig: c, report: report, lines: make(chan string, syslogBacklog), done: make(chan struct{})}
	go s.run()
	return s
}

func (s *syslog) format(level hclog.Level, text string) string {
	text = strings.ReplaceAll(strings.TrimSpace(text[:min(len(text), syslogMaxLine)]), "\n", " ")
	return fmt.Sprintf("<%d>%s %s[%d]: %s\n", int(s.Facility)*8+cmp.Or(severities[level], 5), time.Now().Format(time.Stamp), syslogTag, os.Getpid(), text)
}

func (s *syslog) write(level hclog.Level, line []byte) {
	select {
	case s.lines <- s.format(level, string(line)):
	default:
		s.dropped.Add(1)
	}
}

func (s *syslog) run() {
	defer close(s.done)
	for line := range s.lines {
		if s.overdue.Load() {
			s.dropped.Add(1)
			continue
		}
		delivered := s.deliver(line)
		if !delivered {
			s.dropped.Add(1)
			continue
		}
		s.reportDropped()
	}
	if s.conn != nil {
		_ = s.conn.Close()
	}
}

// reportDropped sends a line that says how many lines were dropped, if any were.
func (s *syslog) reportDropped() {
	n := s.dropped.Load()
	if n == 0 {
		return
	}
	delivered := s.deliver(s.format(hclog.Warn, fmt.Sprintf("%d log lines did not reach syslog", n)))
	if delivered {
		s.dropped.Add(-n)
	}
}

// deliver sends a line, on a new connection if need be, and reports whether that worked.
func (s *syslog) deliver(line string) bool {
	if s.conn != nil {
		if err := s.send(line); err == nil {
			return true
		}
	}
	if time.Now().Before(s.nextTry) {
		return false
	}
	err := s.dial()
	if err == nil {
		err = s.send(line)
	}
	if err != nil {
		s.nextTry = time.Now().Add(syslogRedial)
		if !s.failing {
			s.report(fmt.Errorf("syslog cannot be reached, and will be tried again: %w", err))
		}
	}
	s.failing = err != nil
	return err == nil
}

func (s *syslog) dial() (first error) {
	paths := []string{s.Socket}
	if s.Socket == "" {
		paths = []string{"/dev/log", "/var/run/syslog", "/var/run/log"}
	}
	for _, path := range paths {
		for _, network := range []string{"unixgram", "unix"} {
			conn, err := net.DialTimeout(network, path, syslogTimeout)
			if err == nil {
				s.conn = conn
				return nil
			}
			first = cmp.Or(first, err)
		}
	}
	return first
}

func (s *syslog) send(line string) error {
	_ = s.conn.SetWriteDeadline(time.Now().Add(syslogTimeout))
	_, err := s.conn.Write([]byte(line))
	if err != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
	return err
}

func (s *syslog) close() {
	close(s.lines)
	timer := time.AfterFunc(syslogTimeout, func() { s.overdue.Store(true) })
	defer timer.Stop()
	<-s.done
}
