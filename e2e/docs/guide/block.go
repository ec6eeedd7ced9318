// Package guide lets a test follow one of the manual's guides as a reader would.
// docs/dev/guides.md describes the blocks and markers that a guide may use.
package guide

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// A Block is a fenced block of a guide.
type Block struct {
	Place    string // the page and line, for messages
	Language string
	Text     string
	NotRun   string   // the reason why no test runs the block, if none does
	Machines []string // where the block applies; empty means the guide's first machine
}

var (
	fenced   = regexp.MustCompile("(?m)^(?:<!-- (on|not run): (.+) -->\n)?```(.*)\n((?s:.*?))^```$")
	fileName = regexp.MustCompile(`^# (\S+)\n`)
)

// Read returns the blocks of the guide at path. It fails on a fence or marker that belongs to none of them.
func Read(t testing.TB, path string) []Block {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	text := strings.ReplaceAll(string(data), "\r\n", "\n")
	if rest := fenced.ReplaceAllString(text, ""); strings.Contains(rest, "```") || strings.Contains(rest, "<!--") {
		t.Fatalf("%s has a fence that is indented or not closed, or a marker that is unknown or not right above a fence", path)
	}
	var blocks []Block
	for _, at := range fenced.FindAllStringIndex(text, -1) {
		match := fenced.FindStringSubmatch(text[at[0]:at[1]])
		line := strings.Count(text[:at[0]], "\n") + 1
		block := Block{Place: fmt.Sprintf("%s:%d", filepath.Base(path), line), Language: match[3], Text: match[4]}
		switch match[1] {
		case "on":
			block.Machines = strings.Fields(match[2])
		case "not run":
			block.NotRun = match[2]
		}
		blocks = append(blocks, block)
	}
	return blocks
}

// HoldsCommands reports whether the block is a script or a transcript.
func (b Block) HoldsCommands() bool { return b.Language == "sh" || b.Language == "console" }

// File returns the path of the file that the block shows, or "" if it shows none.
func (b Block) File() string {
	match := fileName.FindStringSubmatch(b.Text)
	if match == nil || b.HoldsCommands() {
		return ""
	}
	return match[1]
}
