package driver

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"
	"golang.org/x/sys/unix"

	"muster/internal/nomad/client/driver/engine"
	"muster/internal/nomad/jobspec"
)

// load sends the engine the task's archive, and returns the ID of the task's image, or "" if the archive lacks it.
// The engine may finish a load whose caller has gone. So it is followed for up to limit, even after ctx has ended.
func (d *docker) load(ctx context.Context, t Task, c jobspec.Docker, limit time.Duration) (string, error) {
	archive, err := openArchive(t, c.Load)
	if err != nil {
		return "", err
	}
	if err := d.loads.lock(ctx); err != nil {
		return "", errors.Join(err, archive.Close())
	}
	var id string
	done := make(chan error, 1)
	d.work.Go(func() {
		defer d.loads.unlock()
		defer archive.Close()
		ctx, cancel := context.WithTimeout(d.ctx, limit)
		defer cancel()
		var err error
		id, err = d.loadArchive(ctx, t.Namespace, c.Image, archive)
		done <- err
	})
	select {
	case err := <-done:
		return id, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// openArchive opens a file in the task's local directory. No link leads out of the task's own.
func openArchive(t Task, name string) (*os.File, error) {
	root, err := os.OpenRoot(filepath.Join(t.AllocDir, t.Name))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	name = path.Join("local", name)
	if info, err := root.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, errors.New("it is not a regular file"))
	}
	return root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
}

// loadArchive needs the lock of d.loads.
func (d *docker) loadArchive(ctx context.Context, namespace, image string, archive *os.File) (string, error) {
	before, err := d.loads.begin(ctx, namespace)
	if err != nil {
		return "", err
	}
	var names []string
	progress, failure := d.engine.ImageLoad(ctx, archive, client.ImageLoadWithQuiet(true))
	if failure == nil {
		defer progress.Close()
		names, failure = awaitProgress(progress)
	}
	if failure != nil && !isFinalError(failure) {
		return "", failure // and the load stays open
	}
	after, err := imageIDs(ctx, d.engine)
	if err != nil {
		return "", err
	}
	for i, name := range names {
		names[i] = fullName(name)
		d.images.track(ctx, name, before[names[i]])
	}
	wanted, err := d.engine.ImageInspect(ctx, image)
	if engine.UnlessGone(err) != nil {
		return "", err
	}
	displaced, err := d.loads.finish(namespace, names, after, failure != nil)
	for _, name := range displaced {
		if _, err := d.engine.ImageTag(ctx, client.ImageTagOptions{Source: before[name], Target: name}); err != nil {
			d.logger.Warn("a name that a task's archive took could not be given back to its image", "image", name, "error", err)
		}
	}
	if !slices.ContainsFunc(names, func(name string) bool { return after[name] == wanted.ID }) {
		return "", cmp.Or(failure, err)
	}
	return wanted.ID, cmp.Or(failure, err)
}

// isFinalError reports whether err is the engine's final answer to a load, so that the load cannot still be running.
func isFinalError(err error) bool {
	_, streamed := errors.AsType[*jsonstream.Error](err)
	return streamed || errdefs.IsInternal(err) || errdefs.IsInvalidArgument(err)
}

// imageIDs returns the IDs of the engine's images, by each one's full names and by its ID.
func imageIDs(ctx context.Context, engine *client.Client) (map[string]string, error) {
	all, err := engine.ImageList(ctx, client.ImageListOptions{All: true})
	ids := map[string]string{}
	for _, image := range all.Items {
		for _, name := range slices.Concat(image.RepoTags, image.RepoDigests, []string{image.ID}) {
			if !strings.HasPrefix(name, "<none>") { // as older engines list an image without a name
				ids[fullName(name)] = image.ID
			}
		}
	}
	return ids, err
}
