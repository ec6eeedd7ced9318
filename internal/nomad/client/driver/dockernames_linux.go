package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"
	"github.com/moby/moby/client"

	"muster/internal/nomad/client/driver/engine"
)

// lateLoadTime is how long an engine is taken to go on with a load whose end the agent did not see.
const lateLoadTime = 10 * time.Minute

// A loadedName is a name that a task's archive gave to an image. It holds only in that task's namespace.
type loadedName struct{ Namespace, Name, ID string }

// An openLoad is a load whose end the agent has not seen. It may be the cause of any name that changes before Until.
type openLoad struct {
	Namespace string
	Before    map[string]string // see imageIDs
	Until     time.Time
}

// loadRecord is what loadedImages stores.
type loadRecord struct {
	Names []loadedName
	Open  []openLoad `json:",omitempty"`
}

// loadedImages knows which names of the engine's images came from tasks' archives, and from which namespace.
type loadedImages struct {
	file   string
	engine *client.Client

	locked chan struct{} // a lock on what follows, which is held throughout a load
	record *loadRecord   // nil until the file has been read
	count  int           // of the loads that have begun
}

func newLoadedImages(c DockerConfig, engine *client.Client) *loadedImages {
	return &loadedImages{file: filepath.Join(c.StateDir, "docker-loads.json"), engine: engine, locked: make(chan struct{}, 1)}
}

// lock also brings the record up to date. No task starts while that fails.
func (l *loadedImages) lock(ctx context.Context) error {
	select {
	case l.locked <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	err := l.read()
	if err == nil {
		err = l.followOpenLoads(ctx)
	}
	if err != nil {
		l.unlock()
	}
	return err
}

func (l *loadedImages) unlock() { <-l.locked }

// A lookup is what an image's name stood for at one moment.
type lookup struct {
	named  string // the ID of the image that the engine has under the name, if any
	usable string // the ID of the image that the namespace may run under the name, if any
	loads  int
}

// find prefers what the namespace has loaded itself, and passes over what another has.
func (l *loadedImages) find(ctx context.Context, namespace, image string) (lookup, error) {
	if err := l.lock(ctx); err != nil {
		return lookup{}, err
	}
	defer l.unlock()
	name := fullName(image)
	named, err := l.inspect(ctx, image)
	found := lookup{named: named, loads: l.count}
	if err != nil {
		return found, err
	}
	for _, n := range l.record.Names {
		if n.Namespace == namespace && n.Name == name {
			if own, err := l.engine.ImageInspect(ctx, n.ID); engine.UnlessGone(err) != nil || own.ID != "" {
				found.usable = own.ID
				return found, err
			}
		}
	}
	if !l.loaded(name, named) {
		found.usable = named
	}
	return found, nil
}

// pulled returns the ID of an image that has been pulled since before. It returns "" if a load may have taken the name meanwhile.
func (l *loadedImages) pulled(ctx context.Context, namespace, image string, before lookup) (string, error) {
	if err := l.lock(ctx); err != nil {
		return "", err
	}
	defer l.unlock()
	name := fullName(image)
	id, err := l.inspect(ctx, image)
	if err != nil || l.count != before.loads && l.loaded(name, id) {
		return "", err
	} else if id == "" {
		return "", errors.New("the engine lacks the image that it has just pulled")
	}
	for _, open := range l.record.Open {
		open.Before[name] = id
	}
	removed := l.forget(func(n loadedName) bool { return n.Name == name && (n.ID == id || n.Namespace == namespace) })
	if !removed {
		return id, nil
	}
	return id, l.save()
}

// The methods below need the lock.

// inspect returns the ID that the engine has for a name, or "". An open load may have given the name a moment ago.
func (l *loadedImages) inspect(ctx context.Context, image string) (string, error) {
	named, err := l.engine.ImageInspect(ctx, image)
	if engine.UnlessGone(err) != nil {
		return "", err
	}
	return named.ID, l.followOpenLoads(ctx)
}

func (l *loadedImages) read() error {
	if l.record != nil {
		return nil
	}
	var record loadRecord
	text, err := os.ReadFile(l.file)
	if err == nil {
		err = json.Unmarshal(text, &record)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read %s: %w; remove the images that tasks have loaded, and then that file", l.file, err)
	}
	l.record = &record
	return nil
}

func (l *loadedImages) save() error {
	text, err := json.Marshal(l.record)
	if err != nil {
		return err
	}
	return renameio.WriteFile(l.file, text, 0o600)
}

// loaded reports whether a task's archive gave that name to that image.
func (l *loadedImages) loaded(name, id string) bool {
	return slices.ContainsFunc(l.record.Names, func(n loadedName) bool { return n.Name == name && n.ID == id })
}

// forget removes the names that match, and reports whether there were any.
func (l *loadedImages) forget(matches func(loadedName) bool) bool {
	had := len(l.record.Names)
	l.record.Names = slices.DeleteFunc(l.record.Names, matches)
	return len(l.record.Names) < had
}

// attributeChanges records as the work of a load every name that has changed since it began, and that no other load accounts for.
func (l *loadedImages) attributeChanges(open openLoad, now map[string]string) (changed bool) {
	for name, id := range now {
		if name != id && open.Before[name] != id && !l.loaded(name, id) {
			l.record.Names = slices.Insert(l.record.Names, 0, loadedName{open.Namespace, name, id})
			changed = true
		}
	}
	return changed
}

func (l *loadedImages) followOpenLoads(ctx context.Context) error {
	if len(l.record.Open) == 0 {
		return nil
	}
	now, err := imageIDs(ctx, l.engine)
	if err != nil {
		return err
	}
	changed := false
	had := len(l.record.Open)
	for _, open := range l.record.Open {
		if l.attributeChanges(open, now) {
			changed = true
		}
	}
	l.record.Open = slices.DeleteFunc(l.record.Open, func(open openLoad) bool { return time.Now().After(open.Until) })
	if !changed && len(l.record.Open) == had {
		return nil
	}
	return l.save()
}

// begin records a load on the disk before it is sent to the engine, and returns the engine's imageIDs.
func (l *loadedImages) begin(ctx context.Context, namespace string) (map[string]string, error) {
	before, err := imageIDs(ctx, l.engine)
	if err != nil {
		return nil, err
	}
	l.forget(func(n loadedName) bool { return before[n.ID] == "" })
	deadline, _ := ctx.Deadline()
	l.count++
	l.record.Open = append(l.record.Open, openLoad{namespace, maps.Clone(before), deadline.Add(lateLoadTime)})
	if err := l.save(); err != nil {
		l.pop()
		return nil, err
	}
	return before, nil
}

func (l *loadedImages) pop() openLoad {
	last := len(l.record.Open) - 1
	open := l.record.Open[last]
	l.record.Open = l.record.Open[:last]
	return open
}

// finish records the names that the latest load has reported. One that failed may have given others too.
// It returns the names that the load took from images that were pulled, or that the operator put there.
func (l *loadedImages) finish(namespace string, names []string, after map[string]string, failed bool) (displaced []string, _ error) {
	open := l.pop()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		former, id := open.Before[name], after[name]
		shared := former != "" && !l.loaded(name, former)
		l.forget(func(n loadedName) bool { return n.Namespace == namespace && n.Name == name })
		if id == "" || id == name || shared && id == former {
			continue
		}
		l.record.Names = append(l.record.Names, loadedName{namespace, name, id})
		if shared {
			displaced = append(displaced, name)
		}
	}
	if failed {
		l.attributeChanges(open, after)
	}
	return displaced, l.save()
}
