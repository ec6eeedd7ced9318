// Package logging copies the agent's log to a rotated file and to syslog.
package logging

import (
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/go-hclog"
)

// Config says where the log goes besides the console. A nil field turns that destination off.
type Config struct {
	File   *FileConfig
	Syslog *SyslogConfig
}

// An Output is an hclog.LevelWriter. A destination that fails does not affect the others.
type Output struct {
	console io.Writer
	errs    chan error

	mu      sync.Mutex // guards the two destinations, which are nil when absent or closed
	file    *File
	failing bool // the last write to file failed
	syslog  *syslog
}

// Open fails if the file cannot be written. Syslog need not be there yet.
func Open(console io.Writer, c Config) (o *Output, err error) {
	o = &Output{console: console, errs: make(chan error, 8)}
	if c.File != nil {
		file := *c.File
		file.Path = logPath(file.Path)
		if o.file, err = OpenFile(file); err != nil {
			return nil, fmt.Errorf("log_file: %w", err)
		}
	}
	if c.Syslog != nil {
		o.syslog = openSyslog(*c.Syslog, o.report)
	}
	return o, nil
}

// Errors delivers an error when a destination starts to lose lines, for the caller to log.
func (o *Output) Errors() <-chan error { return o.errs }

func (o *Output) report(err error) {
	select {
	case o.errs <- err:
	default:
	}
}

func (o *Output) Write(line []byte) (int, error) { return o.LevelWrite(hclog.Info, line) }

// LevelWrite implements hclog.LevelWriter.
func (o *Output) LevelWrite(level hclog.Level, line []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.file != nil {
		_, err := o.file.Write(line)
		if err != nil && !o.failing {
			o.report(fmt.Errorf("log_file: %w", err))
		}
		o.failing = err != nil
	}
	if o.syslog != nil {
		o.syslog.write(level, line)
	}
	return o.console.Write(line)
}

// Close leaves only the console.
func (o *Output) Close() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.syslog != nil {
		o.syslog.close()
	}
	if o.file != nil {
		err = o.file.Close()
	}
	o.file = nil
	o.syslog = nil
	return err
}
