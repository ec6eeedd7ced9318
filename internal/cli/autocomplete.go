package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"muster/internal/cli/command"
)

// A hook is the line in a shell's start-up file that makes it ask this program for completions.
type hook struct{ path, line string }

// hooks returns one hook for each shell that the user has set up. The completion
// library has an installer, but it ignores HOME and loses the name of a link.
func hooks(program string) ([]hook, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, err
	}
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("._-", r)
	}
	if strings.ContainsFunc(program, special) {
		return nil, fmt.Errorf("a shell would misread the name %q", program)
	}
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	var found []hook
	for _, name := range []string{".bashrc", ".bash_profile"} {
		if path := filepath.Join(home, name); exists(path) {
			found = append(found, hook{path, fmt.Sprintf("complete -C %[1]s %[1]s\n", program)})
			break
		}
	}
	if path := filepath.Join(cmp.Or(os.Getenv("ZDOTDIR"), home), ".zshrc"); exists(path) {
		found = append(found, hook{path, fmt.Sprintf("autoload -U +X bashcompinit && bashcompinit && complete -C %[1]s %[1]s\n", program)})
	}
	if dir := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "fish"); exists(dir) {
		line := fmt.Sprintf("complete -f -c %[1]s -a '(env COMP_LINE=(commandline -cp) %[1]s)'\n", program)
		found = append(found, hook{filepath.Join(dir, "completions", program+".fish"), line})
	}
	if found == nil {
		return nil, fmt.Errorf("found no .bashrc, .bash_profile, .zshrc or .config/fish in %s", home)
	}
	return found, nil
}

// setCompletion installs or removes the hooks. Doing either twice changes nothing.
func setCompletion(t command.Terminal, program string, install bool) error {
	hooks, err := hooks(program)
	if err != nil {
		return err
	}
	for _, h := range hooks {
		data, err := os.ReadFile(h.path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		text := "\n" + string(data) // so that every line follows a newline
		switch installed := strings.Contains(text, "\n"+h.line); {
		case install == installed:
			continue
		case !install:
			text = strings.ReplaceAll(text, "\n"+h.line, "\n")
		case strings.HasSuffix(text, "\n"):
			text += h.line
		default:
			text += "\n" + h.line
		}
		if err := os.MkdirAll(filepath.Dir(h.path), 0o755); err != nil {
			return err
		}
		// The file is written in place, since it is often a link into a repository of dotfiles.
		if err := os.WriteFile(h.path, []byte(text[1:]), 0o644); err != nil {
			return err
		}
		t.Printf("Updated %s\n", h.path)
	}
	return nil
}
