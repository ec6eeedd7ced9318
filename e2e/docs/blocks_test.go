package docs_test

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"muster/e2e/docs/guide"
)

// followedBy names the test file that follows each guide.
var followedBy = map[string]string{
	"quick-start.md":     "e2e/docs/follow_test.go",
	"cluster.md":         "e2e/docs/follow_test.go",
	"cluster-by-hand.md": "e2e/docs/follow_test.go",
	"upgrade.md":         "e2e/docs/follow_test.go",
	"permissions.md":     "e2e/docs/follow_test.go",
	"services.md":        "e2e/docs/follow_test.go",
	"jobs.md":            "e2e/docs/follow_test.go",
	"migration.md":       "e2e/docs/follow_test.go",
	"troubleshooting.md": "e2e/docs/follow_test.go",
	"kubernetes.md":      "e2e/kube/guide_test.go",
	"terraform.md":       "terraform/e2e/guide_test.go",
}

func TestEveryBlockOfAGuideIsRunOrSaysWhyNot(t *testing.T) {
	pages, err := fs.Glob(repository, "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatalf("found %d pages: %v", len(pages), err)
	}
	for _, page := range pages {
		blocks := guide.Read(t, path.Join(checkout, page))
		blocks = slices.DeleteFunc(blocks, func(b guide.Block) bool { return b.NotRun != "" })
		if len(blocks) == 0 {
			continue
		}
		name := path.Base(page)
		if followedBy[name] == "" || !strings.Contains(read(t, followedBy[name]), name+`"`) {
			t.Errorf("no test follows %s", page)
		}
		for i, block := range blocks {
			switch {
			case block.Language == "console" && !strings.HasPrefix(block.Text, "$ "):
				t.Errorf("%s: a transcript must start with a command", block.Place)
			case block.HoldsCommands():
			case block.File() == "":
				t.Errorf("%s: name the file in the block's first line, or mark the block as not run", block.Place)
			case !slices.ContainsFunc(blocks[i:], func(later guide.Block) bool { return reads(later, block.File()) }):
				t.Errorf("%s: no later command reads %s", block.Place, block.File())
			}
		}
	}
}

// reads reports whether a block has a command that names the file, or starts a program that finds the file by itself.
func reads(b guide.Block, file string) bool {
	mention := file
	switch {
	case strings.HasPrefix(file, "/etc/muster.d/"), strings.HasPrefix(file, "/etc/systemd/system/muster.service.d/"):
		mention = "systemctl enable --now muster"
	case path.Ext(file) == ".tf":
		mention = "tofu "
	}
	return b.HoldsCommands() && strings.Contains(b.Text, mention)
}
