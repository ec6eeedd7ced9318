package command

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"unicode"
)

// A Terminal is where a command reads and prints. Its methods escape whatever
// could move the cursor or reorder a line, since names and messages are written
// by other users of the cluster. Only what goes straight to Stdout is raw.
type Terminal struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// escape spells out control characters, other than those in keep. It uses
// JSON's notation, so that JSON stays valid.
func escape(text, keep string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control) && !strings.ContainsRune(keep, r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// Printf prints to Stdout. A string among args cannot start a new line.
func (t Terminal) Printf(format string, args ...any) {
	fmt.Fprint(t.Stdout, sprintf(format, args))
}

// Warnf prints one line to Stderr.
func (t Terminal) Warnf(format string, args ...any) {
	fmt.Fprintln(t.Stderr, sprintf(format, args))
}

func sprintf(format string, args []any) string {
	safe := make([]any, len(args))
	for i, arg := range args {
		if text, ok := arg.(string); ok {
			arg = escape(text, "")
		}
		safe[i] = arg
	}
	return escape(fmt.Sprintf(format, safe...), "\n\t")
}

// Text prints text of several lines, and a newline.
func (t Terminal) Text(text string) {
	fmt.Fprintln(t.Stdout, escape(strings.ReplaceAll(text, "\r\n", "\n"), "\n\t"))
}

// JSON prints value, indented.
func (t Terminal) JSON(value any) error {
	text, err := json.MarshalIndent(value, "", "    ")
	if err == nil {
		t.Text(string(text))
	}
	return err
}

// Table prints rows in columns that are gap spaces apart.
func (t Terminal) Table(gap int, rows [][]string) {
	table := tabwriter.NewWriter(t.Stdout, 0, 0, gap, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = escape(cell, "")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	table.Flush()
}

// Report prints err to Stderr.
func (t Terminal) Report(err error) {
	message := err.Error()
	if _, ok := errors.AsType[*Failure](err); !ok {
		message = "Error: " + message
	}
	// The API client puts a reply's body in parentheses. Close them on the first
	// line, or the last one would seem to be part of the decision's ID.
	first, rest, explained := strings.Cut(message, "\n")
	if explained && strings.Contains(first, "response code: 403 (") && strings.HasSuffix(rest, ")") {
		message = first + ")\n" + strings.TrimSuffix(rest, ")")
	}
	if message != "" {
		fmt.Fprintln(t.Stderr, escape(message, "\n\t"))
	}
}
