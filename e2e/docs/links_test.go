// Package docs_test checks the repository's Markdown files, and follows the manual's guides.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	fenced      = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	code        = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

const checkout = "../.."

var repository = os.DirFS(checkout)

func read(t *testing.T, name string) string {
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// prose returns a file without its blocks of code.
func prose(t *testing.T, name string) string { return fenced.ReplaceAllString(read(t, name), "") }

// anchors returns those that GitHub gives the headings, less the numbered ones of a heading that is repeated.
func anchors(text string) (all []string) {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return all
}

func TestRelativeLinksResolve(t *testing.T) {
	links := 0
	err := fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != ".md" {
			return err
		}
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(prose(t, name), ""), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			if strings.Contains(file, ":") {
				continue
			}
			links++
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s: %v", name, match[1], err)
			} else if anchor != "" && !slices.Contains(anchors(prose(t, target)), anchor) {
				t.Errorf("%s links to %s, which is no heading", name, match[1])
			}
		}
		return nil
	})
	if err != nil || links == 0 {
		t.Fatalf("found %d links: %v", links, err)
	}
}

var manualPage = regexp.MustCompile(`\bdocs/[a-z/-]+\.md`)

// Error messages, the console, the chart and the package name pages by their paths.
func TestPagesThatTheCodeNamesExist(t *testing.T) {
	named := 0
	for _, dir := range []string{"charts", "cmd", "examples", "internal", "packaging", "terraform"} {
		err := fs.WalkDir(repository, dir, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			for _, page := range manualPage.FindAllString(read(t, name), -1) {
				named++
				if _, err := fs.Stat(repository, page); err != nil {
					t.Errorf("%s names %s: %v", name, page, err)
				}
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if named == 0 {
		t.Error("found no page named")
	}
}

func TestTheIndexListsEveryPage(t *testing.T) {
	index := read(t, "docs/README.md")
	err := fs.WalkDir(repository, "docs", func(name string, _ fs.DirEntry, err error) error {
		page := strings.TrimPrefix(name, "docs/")
		if path.Ext(page) == ".md" && page != "README.md" && !strings.Contains(index, "]("+page+")") {
			t.Errorf("docs/README.md does not list %s", page)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
