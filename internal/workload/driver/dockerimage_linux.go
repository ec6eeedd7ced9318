package driver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"
	"golang.org/x/sys/unix"

	"muster/internal/workload/driver/engine"
	"muster/internal/workload/jobspec"
)

const (
	usualPullTime = 5 * time.Minute
	maxAuthFile   = 1 << 20
)

// fetchImage has the engine get the task's image. As in Nomad, the tag latest is pulled every time.
func (d *docker) fetchImage(ctx context.Context, t Task, c jobspec.Docker) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.PullTimeout, d.config.PullTimeout, usualPullTime))
	defer cancel()
	if c.Load != "" {
		t.Tell("Loading image")
		if err := d.load(ctx, t, c.Load); err != nil {
			return passing(fmt.Errorf("load %q: %w", c.Load, err))
		}
		return nil
	}
	name, err := reference.ParseNormalizedNamed(c.Image)
	if err != nil || strings.HasPrefix(c.Image, "sha256:") { // an image's ID, which no registry knows
		return nil
	}
	_, pinned := name.(reference.Digested)
	had, err := d.engine.ImageInspect(ctx, c.Image)
	if engine.UnlessGone(err) != nil {
		return passing(fmt.Errorf("look for the image: %w", err))
	}
	if tagged, ok := name.(reference.Tagged); had.ID != "" && !c.ForcePull && (pinned || ok && tagged.Tag() != "latest") {
		return nil
	}
	login := registry.AuthConfig{Username: c.Auth.Username, Password: c.Auth.Password, ServerAddress: c.Auth.Server}
	if login.Username == "" && login.Password == "" && d.config.Auth.Config != "" {
		if login, err = storedLogin(d.config.Auth.Config, reference.Domain(name)); err != nil && !c.AuthSoftFail {
			return fmt.Errorf("the client's auth.config: %w", err)
		}
	}
	t.Tell("Downloading image")
	err = d.pull(ctx, c.Image, login)
	if err != nil && c.AuthSoftFail && login != (registry.AuthConfig{}) {
		err = d.pull(ctx, c.Image, registry.AuthConfig{})
	}
	if err != nil {
		return fmt.Errorf("%w: pull %s: %s", ErrTransient, c.Image, redact(err.Error(), login))
	}
	d.images.adopt(ctx, c.Image, had.ID)
	return nil
}

func (d *docker) pull(ctx context.Context, image string, login registry.AuthConfig) error {
	encoded, err := authconfig.Encode(login)
	if err != nil {
		return err
	}
	progress, err := d.engine.ImagePull(ctx, image, client.ImagePullOptions{RegistryAuth: encoded})
	if err != nil {
		return err
	}
	defer progress.Close()
	_, err = awaitProgress(progress)
	return err
}

// awaitProgress reads the engine's messages to their end, and returns the images that they say were loaded. A failure is one of the messages.
func awaitProgress(stream io.Reader) (loaded []string, _ error) {
	for messages := json.NewDecoder(stream); ; {
		var m jsonstream.Message
		if err := messages.Decode(&m); errors.Is(err, io.EOF) {
			return loaded, nil
		} else if err != nil {
			return loaded, err
		} else if m.Error != nil {
			return loaded, m.Error
		}
		if what, name, _ := strings.Cut(m.Stream, ": "); what == "Loaded image" || what == "Loaded image ID" {
			loaded = append(loaded, strings.TrimSpace(name))
		}
	}
}

// redact removes a login's secrets from the engine's words, which quote the registry's.
func redact(text string, login registry.AuthConfig) string {
	basic := base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))
	for _, secret := range []string{basic, login.Password, login.IdentityToken} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "<hidden>")
		}
	}
	return text
}

// load sends the engine an archive from the task's local directory. No link leads out of the task's own.
func (d *docker) load(ctx context.Context, t Task, name string) error {
	root, err := os.OpenRoot(filepath.Join(t.AllocDir, t.Name))
	if err != nil {
		return err
	}
	defer root.Close()
	name = path.Join("local", name)
	if info, err := root.Stat(name); err != nil || !info.Mode().IsRegular() {
		return cmp.Or(err, errors.New("it is not a regular file"))
	}
	archive, err := root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer archive.Close()
	had, err := d.imageIDs(ctx)
	if err != nil {
		return err
	}
	progress, err := d.engine.ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
	if err != nil {
		return err
	}
	defer progress.Close()
	loaded, err := awaitProgress(progress)
	for _, image := range loaded {
		d.images.adopt(ctx, image, had[fullName(image)])
	}
	return err
}

// imageIDs returns the IDs of the engine's images, by each one's full names and by its ID.
func (d *docker) imageIDs(ctx context.Context) (map[string]string, error) {
	all, err := d.engine.ImageList(ctx, client.ImageListOptions{All: true})
	ids := map[string]string{}
	for _, image := range all.Items {
		for _, name := range append(image.RepoTags, image.ID) {
			ids[fullName(name)] = image.ID
		}
	}
	return ids, err
}

// storedLogin finds a registry's login in a file that `docker login` wrote. Its errors quote nothing from the file.
func storedLogin(file, domain string) (login registry.AuthConfig, _ error) {
	f, err := os.Open(file)
	if err != nil {
		return login, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxAuthFile))
	var stored struct {
		Auths       map[string]registry.AuthConfig
		CredHelpers map[string]string
		CredsStore  string
	}
	if err != nil || json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &stored) != nil {
		return login, fmt.Errorf("%s is not a Docker config.json of at most %d bytes", file, maxAuthFile)
	}
	helped := stored.CredHelpers[domain] != ""
	for _, server := range slices.Sorted(maps.Keys(stored.Auths)) {
		if registryOf(server) == strings.ToLower(domain) {
			login = stored.Auths[server]
			helped = helped || stored.CredsStore != ""
			login.ServerAddress = server
		}
	}
	if login.Auth != "" {
		pair, err := base64.StdEncoding.DecodeString(login.Auth)
		if err != nil {
			return registry.AuthConfig{}, fmt.Errorf("the login to %s in %s is not in base64", domain, file)
		}
		login.Username, login.Password, _ = strings.Cut(string(pair), ":")
		login.Auth = ""
	}
	if helped && login.Password == "" && login.IdentityToken == "" {
		return registry.AuthConfig{}, fmt.Errorf("%s leaves the login to %s to a credential helper, and Muster runs none", file, domain)
	}
	return login, nil
}

// registryOf returns the domain of a key such as "https://index.docker.io/v1/", as an image's name spells it.
func registryOf(server string) string {
	server = strings.ToLower(server)
	domain, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(server, "https://"), "http://"), "/")
	if domain == "index.docker.io" || domain == "registry-1.docker.io" {
		return "docker.io"
	}
	return domain
}
