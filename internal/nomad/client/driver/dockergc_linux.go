package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/google/renameio/v2"
	"github.com/hashicorp/go-hclog"
	"github.com/moby/moby/client"

	"muster/internal/nomad/client/driver/engine"
)

const defaultImageDelay = 3 * time.Minute

// A fetchedImage is a name that this node's pull or load gave to an image.
type fetchedImage struct{ Engine, Name, ID string }

// An imageCollector removes the images that this node fetched, once no container has used them for a while.
// It keeps their list in a file. After a restart of the agent, each has its whole delay again.
type imageCollector struct {
	enabled    bool
	delay      time.Duration
	file, host string
	engine     *client.Client
	logger     hclog.Logger

	mu        sync.Mutex                 // guards what follows; it is held during a removal, so that no start begins meanwhile
	idleSince map[fetchedImage]time.Time // zero until an image is first seen unused
	starting  map[string]int             // by full name: the tasks that have no container yet
}

func newImageCollector(c DockerConfig, file string, engine *client.Client, logger hclog.Logger) *imageCollector {
	g := &imageCollector{
		enabled: *cmp.Or(c.GC.Image, new(true)), delay: *cmp.Or(c.GC.ImageDelay, new(defaultImageDelay)),
		file: filepath.Join(c.StateDir, file), host: c.endpoint().Host, engine: engine, logger: logger,
		idleSince: map[fetchedImage]time.Time{}, starting: map[string]int{},
	}
	var fetched []fetchedImage
	text, err := os.ReadFile(g.file)
	if err == nil {
		err = json.Unmarshal(text, &fetched)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		logger.Warn("the list of fetched images cannot be read, so those images will stay", "file", g.file, "error", err)
	}
	for _, image := range fetched {
		if image.Engine == g.host {
			g.idleSince[image] = time.Time{}
		}
	}
	return g
}

// fullName spells an image's name with its registry and its tag or digest. An ID stays as it is.
func fullName(name string) string {
	if parsed, err := reference.ParseDockerRef(name); err == nil && !strings.HasPrefix(name, "sha256:") {
		return parsed.String()
	}
	return name
}

// hold keeps an image for a task that is starting. Its delay starts over when it is released.
func (g *imageCollector) hold(name string) (release func()) {
	name = fullName(name)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.starting[name]++
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.starting[name]--
		if g.starting[name] == 0 {
			delete(g.starting, name)
		}
		for image := range g.idleSince {
			if image.Name == name || image.ID == name {
				g.idleSince[image] = time.Time{}
			}
		}
	}
}

// track adds an image that has just been fetched to the list, unless its name stood for the same image before.
func (g *imageCollector) track(ctx context.Context, name, formerID string) {
	if !g.enabled {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTime) // even if the task has been stopped since
	defer cancel()
	seen, err := g.engine.ImageInspect(ctx, name)
	if err == nil && seen.ID != formerID {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.idleSince[fetchedImage{g.host, fullName(name), seen.ID}] = time.Time{}
		err = g.save()
	}
	if err != nil {
		g.logger.Warn("an image could not be listed for removal, and may stay", "image", name, "error", err)
	}
}

// save needs g.mu.
func (g *imageCollector) save() error {
	text, err := json.Marshal(slices.Collect(maps.Keys(g.idleSince)))
	if err != nil {
		return err
	}
	return renameio.WriteFile(g.file, text, 0o600)
}

func (g *imageCollector) run(ctx context.Context) {
	const shortest, longest = time.Second, 15 * time.Second // between collections
	for ticks := time.Tick(min(max(g.delay/4, shortest), longest)); g.enabled; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		g.mu.Lock()
		fetched := slices.Collect(maps.Keys(g.idleSince))
		g.mu.Unlock()
		if len(fetched) > 0 {
			g.collect(ctx, fetched)
		}
	}
}

// collect counts an image as used by any container of the engine, running or not, and whoever made it.
func (g *imageCollector) collect(ctx context.Context, fetched []fetchedImage) {
	ctx, cancel := context.WithTimeout(ctx, engine.CallTime)
	defer cancel()
	containers, err := g.engine.ContainerList(ctx, client.ContainerListOptions{All: true})
	if err != nil { // the driver's probe reports an engine that is away
		return
	}
	used := map[string]bool{}
	for _, c := range containers.Items {
		used[c.ImageID] = true
	}
	for _, image := range fetched {
		if err := g.removeIfIdle(ctx, image, used[image.ID]); err != nil && ctx.Err() == nil {
			g.logger.Warn("an unused image could not be removed", "image", image.Name, "error", err)
		}
	}
}

func (g *imageCollector) removeIfIdle(ctx context.Context, image fetchedImage, used bool) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	since := g.idleSince[image]
	switch {
	case used || g.starting[image.Name]+g.starting[image.ID] > 0:
		g.idleSince[image] = time.Time{}
		return nil
	case since.IsZero():
		g.idleSince[image] = time.Now()
		return nil
	case time.Since(since) < g.delay:
		return nil
	}
	if err := engine.UnlessGone(g.remove(ctx, image)); err != nil {
		g.idleSince[image] = time.Time{}
		if errdefs.IsConflict(err) { // a new container or another image needs it
			return nil
		}
		return err
	}
	delete(g.idleSince, image)
	return g.save()
}

// remove takes the name from the image, which the engine deletes with its last name. It forces nothing.
func (g *imageCollector) remove(ctx context.Context, image fetchedImage) error {
	named, err := g.engine.ImageInspect(ctx, image.Name)
	if engine.UnlessGone(err) != nil {
		return err
	}
	target := image.Name
	if named.ID != image.ID || image.Name == image.ID { // the name has gone to a newer image, or it had none
		old, err := g.engine.ImageInspect(ctx, image.ID)
		if err != nil || len(old.RepoTags) > 0 {
			return err
		}
		target = image.ID
	}
	if _, err = g.engine.ImageRemove(ctx, target, client.ImageRemoveOptions{}); err == nil {
		g.logger.Info("removed an image that no task uses", "image", image.Name, "id", image.ID)
	}
	return err
}
