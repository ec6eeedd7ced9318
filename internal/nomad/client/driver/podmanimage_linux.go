package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/distribution/reference"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/registry"

	"muster/internal/nomad/client/driver/engine"
	"muster/internal/nomad/client/driver/imagearchive"
	"muster/internal/nomad/jobspec"
)

// A podmanImage is what Podman says of an image. It is zero for one that is absent.
type podmanImage struct {
	ID           string
	Architecture string
}

// fetchImage has Podman get the task's image, and puts it in spec. The image is kept until release is called.
func (s podmanService) fetchImage(ctx context.Context, t Task, c jobspec.Podman, spec *podmanSpec) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.PullTimeout, s.config.PullTimeout, defaultPullTimeout))
	defer cancel()
	if c.Archive.Path != "" {
		if spec.Image, err = s.loadArchive(ctx, t, c.Archive); err != nil {
			return nil, err
		}
		s.images.track(ctx, spec.Image, "")
		return s.images.hold(spec.Image), nil
	}
	if spec.RawImageName, err = s.qualify(ctx, c.Image); err != nil {
		return nil, markTransient(fmt.Errorf("look for the image: %w", err))
	}
	release = s.images.hold(spec.RawImageName)
	if spec.Image, err = s.findOrPull(ctx, t, c, spec.RawImageName); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// qualify spells an image's name in full. A name without a registry is that of an image built on the node, or else of Docker Hub's.
// Podman would also take an image of that name from any registry, which another job may have pulled.
func (s podmanService) qualify(ctx context.Context, image string) (string, error) {
	parsed, err := reference.ParseAnyReference(image)
	if err != nil {
		return "", err
	}
	named, isName := parsed.(reference.Named)
	if !isName {
		return parsed.String(), nil // an image's ID
	}
	if first, _, _ := strings.Cut(image, "/"); reference.Domain(named) != dockerHub || registryOf(first) == dockerHub {
		return fullName(image), nil
	}
	local := fullName("localhost/" + image)
	if built, err := s.inspectImage(ctx, local); err != nil || built.ID != "" {
		return local, err
	}
	return fullName(image), nil
}

func (s podmanService) inspectImage(ctx context.Context, name string) (podmanImage, error) {
	seen, err := s.engine.ImageInspect(ctx, name)
	return podmanImage{seen.ID, seen.Architecture}, engine.UnlessGone(err)
}

// findOrPull returns the ID of the image with a full name. As under Nomad's plugin, even the tag latest is pulled only if it is absent.
func (s podmanService) findOrPull(ctx context.Context, t Task, c jobspec.Podman, name string) (string, error) {
	had, err := s.inspectImage(ctx, name)
	if err != nil {
		return "", markTransient(fmt.Errorf("look for the image: %w", err))
	}
	// No registry knows an ID. A name under localhost is not pulled either: any task may serve a
	// registry on the node's port 80 or 443, and its image would then stand for other jobs' short names.
	if strings.HasPrefix(name, "sha256:") || strings.HasPrefix(name, "localhost/") {
		if had.ID == "" {
			return "", fmt.Errorf("%w: the node has no image %s, and such a name is never pulled", ErrTransient, name)
		}
		if c.ForcePull {
			t.EmitEvent("force_pull is ignored: " + name + " is the node's own image")
		}
		return had.ID, nil
	}
	// Another task may have pulled the name for another platform.
	fits := c.OS+c.Variant == "" && had.Architecture == cmp.Or(c.Arch, runtime.GOARCH)
	if had.ID != "" && !c.ForcePull && fits {
		return had.ID, nil
	}
	named, err := reference.ParseNormalizedNamed(name)
	if err != nil {
		return "", err
	}
	auth := s.config.Auth
	if c.SkipTLSVerify { // a job must not have the client's login sent to a server that nothing has verified
		auth = RegistryAuth{}
	}
	var id string
	err = download(ctx, t, c.Docker, auth, named, func(login registry.AuthConfig) (err error) {
		id, err = s.pull(ctx, c, name, login)
		return err
	})
	if err == nil {
		s.images.track(ctx, name, had.ID)
	}
	return id, err
}

// pull returns the ID of the image.
func (s podmanService) pull(ctx context.Context, c jobspec.Podman, name string, login registry.AuthConfig) (id string, _ error) {
	query := url.Values{"reference": {"docker://" + name}, "policy": {"always"}, "quiet": {"true"}, "OS": {c.OS}, "Arch": {c.Arch}, "Variant": {c.Variant}}
	if c.SkipTLSVerify {
		query.Set("tlsVerify", "false")
	}
	call := engine.LibpodCall{Method: http.MethodPost, Path: "/images/pull?" + query.Encode()}
	if hasSecret(login) || c.SkipTLSVerify { // without the header, Podman uses the logins in its own auth.json
		encoded, err := authconfig.Encode(login)
		if err != nil {
			return "", err
		}
		call.Header = http.Header{}
		call.Header.Set(registry.AuthHeader, encoded)
	}
	progress, err := call.Open(ctx, s.engine)
	if err != nil {
		return "", err
	}
	defer progress.Close()
	for messages := json.NewDecoder(progress); ; {
		var m struct{ Error, ID string }
		switch err := messages.Decode(&m); {
		case errors.Is(err, io.EOF):
			return "", errors.New("the service did not name the image that it pulled")
		case err != nil:
			return "", err
		case m.Error != "":
			return "", errors.New(m.Error)
		case m.ID != "":
			return m.ID, nil
		}
	}
}

// loadArchive sends Podman an archive without its names, which could otherwise take the place of other jobs' images. It returns the image's ID.
func (s podmanService) loadArchive(ctx context.Context, t Task, archive jobspec.ImageArchive) (string, error) {
	file, err := s.openImageArchive(t, archive.Path)
	if err != nil {
		return "", fmt.Errorf("the archive %q: %w", archive.Path, err)
	}
	defer file.Close()
	t.EmitEvent("Loading image")
	body, sender := io.Pipe()
	copied := make(chan error, 1)
	go func() {
		err := imagearchive.CopyUnnamed(sender, file, archive.Name)
		_ = sender.CloseWithError(err)
		copied <- err
	}()
	var loaded struct{ Names []string }
	err = engine.LibpodCall{Method: http.MethodPost, Path: "/images/load", Body: body}.Do(ctx, s.engine, &loaded)
	_ = body.Close()
	if fault := <-copied; fault != nil && !errors.Is(fault, io.ErrClosedPipe) {
		return "", fmt.Errorf("the archive %q: %w", archive.Path, fault)
	}
	var image podmanImage
	if err == nil && len(loaded.Names) == 1 {
		image, err = s.inspectImage(ctx, loaded.Names[0])
	}
	if err != nil || image.ID == "" {
		return "", markTransient(fmt.Errorf("load %q: %w", archive.Path, cmp.Or(err, errors.New("the service did not name one image"))))
	}
	return image.ID, nil
}

// openImageArchive opens a file of the task or, if the client lets jobs have those, of the node.
func (s podmanService) openImageArchive(t Task, name string) (*os.File, error) {
	name = filepath.Clean(name)
	if shared, found := strings.CutPrefix(name, "/alloc/"); found {
		return openTaskFile(Task{AllocDir: t.AllocDir, Name: "alloc"}, shared)
	}
	if !isTaskPath(name) && !s.config.Volumes.Enabled {
		return nil, s.notAllowed("a file outside the allocation", "volumes.enabled")
	}
	return openTaskFile(t, name)
}
