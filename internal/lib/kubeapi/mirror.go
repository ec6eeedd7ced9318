package kubeapi

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"muster/internal/lib/wait"
)

const (
	pageSize = "500"
	// After a failure the pause grows from the first to the last.
	firstRetry = 200 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// An Object is a struct with the fields of a kind that the caller needs.
type Object interface{ Metadata() Meta }

// A Mirror holds a collection, which it lists and then watches. Set the exported fields, and call Run.
type Mirror[T Object] struct {
	Client  *Client
	Path    string      // of the collection, perhaps with selectors
	Changed func()      // called after each change; it must be quick
	Failed  func(error) // called with each failure, after which Run tries again

	mu      sync.Mutex
	byUID   map[string]T
	current bool
}

// All returns the objects in no order, and whether they are current: not so before a whole list has come, nor after a failure.
func (m *Mirror[T]) All() (objects []T, current bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.byUID)), m.current
}

// Run keeps the mirror current until ctx ends.
func (m *Mirror[T]) Run(ctx context.Context) {
	retry := wait.NewBackoff(firstRetry, lastRetry)
	for {
		version, err := m.list(ctx)
		for err == nil {
			version, err = m.watch(ctx, version)
			if err == nil {
				retry.Reset()
				wait.Sleep(ctx, firstRetry)
				err = ctx.Err()
			}
		}
		m.mu.Lock()
		m.current = false
		m.mu.Unlock()
		if ctx.Err() == nil && Code(err) != http.StatusGone { // 410 only says that the version is too old.
			m.Failed(err)
		}
		if !retry.Sleep(ctx) {
			return
		}
	}
}

func (m *Mirror[T]) with(query url.Values) string {
	if strings.Contains(m.Path, "?") {
		return m.Path + "&" + query.Encode()
	}
	return m.Path + "?" + query.Encode()
}

func (m *Mirror[T]) list(ctx context.Context) (version string, _ error) {
	byUID := map[string]T{}
	for next := ""; version == "" || next != ""; {
		var page struct {
			Metadata struct{ ResourceVersion, Continue string }
			Items    []T
		}
		if err := m.Client.Get(ctx, m.with(url.Values{"limit": {pageSize}, "continue": {next}}), &page); err != nil {
			return "", err
		}
		if page.Metadata.ResourceVersion == "" {
			return "", errors.New("the answer is not a Kubernetes list")
		}
		for _, item := range page.Items {
			byUID[item.Metadata().UID] = item
		}
		version = page.Metadata.ResourceVersion
		next = page.Metadata.Continue
	}
	m.mu.Lock()
	m.byUID, m.current = byUID, true
	m.mu.Unlock()
	m.Changed()
	return version, nil
}

// watch applies the changes after version until the server ends the watch, and returns the version that it reached.
func (m *Mirror[T]) watch(ctx context.Context, version string) (string, error) {
	query := url.Values{"watch": {"true"}, "resourceVersion": {version}, "allowWatchBookmarks": {"true"}, "timeoutSeconds": {"600"}}
	stream, err := m.Client.open(ctx, http.MethodGet, m.with(query), nil)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	in := json.NewDecoder(stream)
	for {
		var event struct {
			Type   string
			Object json.RawMessage
		}
		err := in.Decode(&event)
		if errors.Is(err, io.EOF) {
			return version, nil
		}
		if err != nil {
			return "", err
		}
		if event.Type == "ERROR" {
			failure := new(Error)
			_ = json.Unmarshal(event.Object, failure) // it is an error in any case
			return "", failure
		}
		var object T
		if err := json.Unmarshal(event.Object, &object); err != nil {
			return "", err
		}
		version = object.Metadata().ResourceVersion
		if event.Type != "BOOKMARK" {
			m.apply(object, event.Type == "DELETED")
		}
	}
}

func (m *Mirror[T]) apply(object T, deleted bool) {
	defer m.Changed()
	m.mu.Lock()
	defer m.mu.Unlock()
	if deleted {
		delete(m.byUID, object.Metadata().UID)
	} else {
		m.byUID[object.Metadata().UID] = object
	}
}
