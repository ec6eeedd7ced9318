package logging

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
)

func open(t *testing.T, c Config) *Output {
	t.Helper()
	o, err := Open(io.Discard, c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = o.Close() })
	return o
}

// contents returns the files of dir in the order of their names, which puts the live one last.
func contents(dir string) string {
	paths, _ := filepath.Glob(filepath.Join(dir, "*"))
	var texts []string
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		texts = append(texts, string(text))
	}
	return strings.Join(texts, "|")
}

func TestRotation(t *testing.T) {
	for want, c := range map[string]FileConfig{
		"old1234":     {MaxAge: time.Hour},
		"old1|234":    {MaxAge: time.Hour, MaxBytes: 4},
		"old|1|2|3|4": {MaxAge: time.Nanosecond},
		"2|3|4":       {MaxAge: time.Nanosecond, MaxFiles: 2},
		"4":           {MaxAge: time.Nanosecond, MaxFiles: -1},
	} {
		c.Path = t.TempDir()
		if err := os.WriteFile(filepath.Join(c.Path, "consul.log"), []byte("old"), 0o600); err != nil {
			t.Fatal(err)
		}
		o := open(t, Config{File: &c})
		for n := 1; n <= 4; n++ {
			time.Sleep(2 * time.Millisecond)
			fmt.Fprint(o, n)
		}
		for deadline := time.Now().Add(30 * time.Second); contents(c.Path) != want; time.Sleep(5 * time.Millisecond) { // pruning lags
			if time.Now().After(deadline) {
				t.Fatalf("%+v: got %s, want %s", c, contents(c.Path), want)
			}
		}
	}
}

func TestRotatingFastLosesNothing(t *testing.T) {
	dir := t.TempDir()
	o := open(t, Config{File: &FileConfig{Path: dir, MaxBytes: 1, MaxAge: time.Hour}})
	for range 5000 {
		fmt.Fprint(o, "x")
	}
	if got := strings.Count(contents(dir), "x"); got != 5000 {
		t.Errorf("%d lines are left", got)
	}
}

func TestAFileThatCannotBeWrittenIsRefused(t *testing.T) {
	if _, err := Open(io.Discard, Config{File: &FileConfig{Path: filepath.Join("output.go", "a.log")}}); !strings.Contains(fmt.Sprint(err), "log_file") {
		t.Errorf("got %v", err)
	}
}

func socketPath(t *testing.T) string {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no syslog")
	}
	dir, err := os.MkdirTemp("", "log") // t.TempDir can be too long for a socket
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func daemon(t *testing.T, path string) net.PacketConn {
	conn, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestSyslogIsFoundWhenItStartsLate(t *testing.T) {
	path := socketPath(t)
	o := open(t, Config{Syslog: &SyslogConfig{Facility: Local0, Socket: path}})
	fmt.Fprint(o, "lost")
	if err := <-o.Errors(); !strings.Contains(err.Error(), path) {
		t.Errorf("trouble: %v", err)
	}
	conn, got := daemon(t, path), ""
	for buffer := make([]byte, 1000); !strings.Contains(got, "did not reach syslog"); {
		_, _ = o.LevelWrite(hclog.Error, []byte("two\nlines\n"))
		_ = conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
		n, _, _ := conn.ReadFrom(buffer)
		got += string(buffer[:max(n, 0)])
	}
	if !regexp.MustCompile(`^<131>\w+ +\d+ [\d:]+ consul\[\d+\]: two lines\n<132>`).MatchString(got) {
		t.Errorf("got %q", got)
	}
}

func TestAStalledSyslogHoldsUpNeitherLoggingNorClosing(t *testing.T) {
	path := socketPath(t)
	daemon(t, path)
	o := open(t, Config{Syslog: &SyslogConfig{Socket: path}})
	for range 20 * syslogBacklog {
		fmt.Fprint(o, strings.Repeat("x", 1000))
	}
	if o.syslog.dropped.Load() == 0 {
		t.Error("nothing was dropped")
	}
}
