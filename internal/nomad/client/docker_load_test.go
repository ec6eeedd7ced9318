//go:build linux && clients

package client_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

// imageThatPrints returns an archive whose image prints word.
func imageThatPrints(t *testing.T, word, tag string) []byte {
	i := newImage(t)
	i.config = bytes.Replace(i.config, []byte("default"), []byte(word), 1)
	return i.archive(tag)
}

func TestDockerKeepsALoadedImageToItsNamespace(t *testing.T) {
	t.Parallel()
	e := startEngine(t, "private")
	address, _ := e.registry("secret")
	app := address + "/app:1"
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(imageThatPrints(t, r.FormValue("word"), r.FormValue("tag")))
	}))
	defer files.Close()
	s, agent := apartWith(t, e.plugin())
	for _, name := range []string{"a", "b"} {
		_, err := s.nomad.Namespaces().Register(&api.Namespace{Name: name}, nil)
		must(t, err)
	}
	// begin submits a job, which loads an archive if it is given a word and a tag. It returns what waits for the output, or the events of a failure.
	jobs := 0
	begin := func(namespace, image string, archive ...string) func() string {
		jobs++
		job, load, artifact := fmt.Sprint("j", jobs), "", ""
		if archive != nil {
			load = `load = "image.tar"`
			artifact = fmt.Sprintf("artifact {\nsource = \"%s/image.tar?word=%s&tag=%s\"\noptions { archive = false }\n}", files.URL, archive[0], archive[1])
		}
		s.submit(job, fmt.Sprintf("%s\nnamespace = %q", batch, namespace), once, fmt.Sprintf(
			"task \"main\" {\ndriver = \"docker\"\nconfig {\nimage = %q\n%s\nauth {\nusername = \"ci\"\npassword = \"secret\"\n}\n}\n%s\n}", image, load, artifact))
		return func() string {
			var a *api.Allocation
			s.eventually(job+" to end", func() bool {
				in := &api.QueryOptions{Namespace: namespace}
				if stubs, _, _ := s.nomad.Jobs().Allocations(job, true, in); len(stubs) > 0 {
					a, _, _ = s.nomad.Allocations().Info(stubs[0].ID, in)
				}
				return a != nil && a.ClientTerminalStatus()
			})
			if a.ClientStatus == "failed" {
				return eventLog(a, "main")
			}
			return strings.TrimSpace(s.read(a, stdout))
		}
	}

	wantEqual(t, "the task that loads", begin("a", app, "mine", app)(), "mine")
	wantEqual(t, "the task that loads over the operator's image", begin("a", "box:1", "boxed", "box:1")(), "boxed")
	agent.Kill()
	agent.Start()
	wantEqual(t, "another namespace", begin("b", app)(), "default")
	wantEqual(t, "another namespace, of the operator's image", begin("b", "box:1")(), "default")
	wantEqual(t, "the same namespace", begin("a", app)(), "mine")
	wantIn(t, begin("b", app, "other", "other:1")(), "does not hold the image")

	raced := address + "/app:2"
	for want, output := range map[string]func() string{"one": begin("a", raced, "one", raced), "default": begin("b", raced), "two": begin("default", raced, "two", raced)} {
		wantEqual(t, "a task in a race", output(), want)
	}

	// The agent dies during a load, which the engine finishes after the next agent has started.
	agent.Kill()
	late := address + "/app:3"
	record, err := json.Marshal(map[string]any{"Open": []any{map[string]any{
		"Namespace": "a", "Before": map[string]string{"docker.io/library/box:1": digest(newImage(t).config)}, "Until": time.Now().Add(time.Hour),
	}}})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(filepath.Dir(s.supervisorDir()), "docker-loads.json"), record, 0o600))
	agent.Start()
	wantEqual(t, "the operator's image during a load", begin("b", "box:1")(), "default")
	loaded, err := e.ImageLoad(t.Context(), bytes.NewReader(imageThatPrints(t, "late", late)))
	must(t, err)
	_, _ = io.Copy(io.Discard, loaded)
	must(t, loaded.Close())
	wantEqual(t, "another namespace, after that load", begin("b", late)(), "default")
}
