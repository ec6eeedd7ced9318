package driver

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	defaultPullTimeout         = 5 * time.Minute
	defaultPullActivityTimeout = 2 * time.Minute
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
		pull := func(login registry.AuthConfig) error { return d.pull(ctx, c.Image, login) }
		if err := download(ctx, t, c, d.config.Auth, name, pull); err != nil {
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

// download calls pull with the login that goes with the task's image: its own, or else the client's.
func download(ctx context.Context, t Task, c jobspec.Docker, auth RegistryAuth, name reference.Named, pull func(registry.AuthConfig) error) (err error) {
	login := registry.AuthConfig{Username: c.Auth.Username, Password: c.Auth.Password, ServerAddress: c.Auth.Server}
	if login.Username == "" && login.Password == "" {
		if login, err = auth.login(ctx, reference.Domain(name)); err != nil && !c.AuthSoftFail {
			return err
		}
	}
	t.EmitEvent("Downloading image")
	err = pull(login)
	if err != nil && c.AuthSoftFail && login != (registry.AuthConfig{}) {
		err = pull(registry.AuthConfig{})
	}
	if err != nil {
		return fmt.Errorf("%w: pull %s: %s", ErrTransient, c.Image, redact(err.Error(), login))
	}
	return nil
}

// pull gives up if the engine reports no progress for the plugin's pull_activity_timeout.
func (d *docker) pull(ctx context.Context, image string, login registry.AuthConfig) error {
	encoded, err := authconfig.Encode(login)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := cmp.Or(d.config.PullActivityTimeout, defaultPullActivityTimeout)
	stalled := time.AfterFunc(limit, func() { cancel(fmt.Errorf("no progress for %v", limit)) })
	defer stalled.Stop()
	progress, err := d.engine.ImagePull(ctx, image, client.ImagePullOptions{RegistryAuth: encoded})
	if err == nil {
		defer progress.Close()
		_, err = awaitProgress(io.TeeReader(progress, timerResetter{stalled, limit}))
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// A timerResetter starts a timer again at each write.
type timerResetter struct {
	timer *time.Timer
	after time.Duration
}

func (r timerResetter) Write(p []byte) (int, error) {
	r.timer.Reset(r.after)
	return len(p), nil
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
	for _, secret := range []string{basic, login.Password, login.IdentityToken, login.RegistryToken} {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "<hidden>")
		}
	}
	return text
}
