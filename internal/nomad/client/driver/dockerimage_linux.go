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
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"

	"muster/internal/nomad/jobspec"
)

const (
	defaultPullTimeout = 5 * time.Minute
	maxAuthFile        = 1 << 20
)

// fetchImage has the engine get the task's image, and returns its ID. As in Nomad, the tag latest is pulled every time.
func (d *docker) fetchImage(ctx context.Context, t Task, c jobspec.Docker) (string, error) {
	timeout := cmp.Or(c.PullTimeout, d.config.PullTimeout, defaultPullTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if c.Load != "" {
		t.EmitEvent("Loading image")
		id, err := d.load(ctx, t, c, max(timeout, defaultPullTimeout))
		if err != nil {
			return "", markTransient(fmt.Errorf("load %q: %w", c.Load, err))
		} else if id == "" {
			return "", fmt.Errorf("the archive %q does not hold the image %s", c.Load, c.Image)
		}
		return id, nil
	}
	for {
		had, err := d.loads.find(ctx, t.Namespace, c.Image)
		if err != nil {
			return "", markTransient(fmt.Errorf("look for the image: %w", err))
		}
		name, err := reference.ParseNormalizedNamed(c.Image)
		if err != nil || strings.HasPrefix(c.Image, "sha256:") { // an image's ID, which no registry knows
			if had.usable == "" {
				return "", fmt.Errorf("%w: no such image: %s", ErrTransient, c.Image)
			}
			return had.usable, nil
		}
		_, pinned := name.(reference.Digested)
		if tagged, ok := name.(reference.Tagged); had.usable != "" && !c.ForcePull && (pinned || ok && tagged.Tag() != "latest") {
			return had.usable, nil
		}
		if had.usable == "" && had.named != "" {
			t.EmitEvent("The node's image of that name was loaded by a task of another namespace, and is not used")
		}
		if err := d.download(ctx, t, c, name); err != nil {
			return "", err
		}
		id, err := d.loads.pulled(ctx, t.Namespace, c.Image, had)
		if err != nil {
			return "", markTransient(fmt.Errorf("look for the image: %w", err))
		} else if id != "" {
			d.images.track(ctx, c.Image, had.named)
			return id, nil
		}
	}
}

// download pulls the task's image with the login that goes with it.
func (d *docker) download(ctx context.Context, t Task, c jobspec.Docker, name reference.Named) (err error) {
	login := registry.AuthConfig{Username: c.Auth.Username, Password: c.Auth.Password, ServerAddress: c.Auth.Server}
	if login.Username == "" && login.Password == "" && d.config.Auth.Config != "" {
		if login, err = storedLogin(d.config.Auth.Config, reference.Domain(name)); err != nil && !c.AuthSoftFail {
			return fmt.Errorf("the client's auth.config: %w", err)
		}
	}
	t.EmitEvent("Downloading image")
	err = d.pull(ctx, c.Image, login)
	if err != nil && c.AuthSoftFail && login != (registry.AuthConfig{}) {
		err = d.pull(ctx, c.Image, registry.AuthConfig{})
	}
	if err != nil {
		return fmt.Errorf("%w: pull %s: %s", ErrTransient, c.Image, redact(err.Error(), login))
	}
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

// redact removes a login's secrets from the engine's error, which quotes the registry's.
func redact(text string, login registry.AuthConfig) string {
	basic := base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Password))
	for _, secret := range []string{basic, login.Password, login.IdentityToken} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "<hidden>")
		}
	}
	return text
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
	usesHelper := stored.CredHelpers[domain] != ""
	for _, server := range slices.Sorted(maps.Keys(stored.Auths)) {
		if registryOf(server) == strings.ToLower(domain) {
			login = stored.Auths[server]
			usesHelper = usesHelper || stored.CredsStore != ""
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
	if usesHelper && login.Password == "" && login.IdentityToken == "" {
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
