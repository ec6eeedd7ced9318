package shell

import (
	"os/exec"
	"testing"
)

func TestAShellReadsTheWordBack(t *testing.T) {
	for _, text := range []string{"", "web", "/etc/muster.d", "a b", "it's", "$(id) `id` \\ \" * ~ #", "two\nlines", "grüße"} {
		got, err := exec.Command("sh", "-c", "printf '%s|' "+Quote(text)).Output()
		if err != nil || string(got) != text+"|" {
			t.Errorf("%q came back as %q, %v", text, got, err)
		}
	}
}
