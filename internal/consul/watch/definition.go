// Package watch runs the watches of an agent's configuration. Each calls a handler whenever the result of its query changes.
package watch

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"
	library "github.com/hashicorp/consul/api/watch"
	"golang.org/x/net/http/httpguts"

	"muster/internal/acl"
)

// MaxWatches is the most that one agent runs.
const MaxWatches = 1024

// A Definition is a watch as a config file gives it.
type Definition struct {
	Type, Datacenter string
	Token            acl.Secret

	// Which of these it takes depends on its Type.
	Key, Prefix, Service, State, Name, Filter string
	ServiceID                                 string   `key:"service_id"`
	Tags                                      []string `key:"tag"`
	Stale, PassingOnly                        bool

	HandlerType string `key:"handler_type"`
	Args        []string
	Handler     string      // a shell's command line, which is Consul's older form
	HTTP        HTTPHandler `key:"http_handler_config"`
}

// An HTTPHandler is a URL to which each result is sent.
type HTTPHandler struct {
	Path          acl.Secret // the whole URL, which may hold a key
	Method        string
	Header        map[string][]acl.Secret
	Timeout       time.Duration
	TLSSkipVerify bool `key:"tls_skip_verify"`
}

// Validate refuses a watch that cannot be run. Its error quotes no URL.
func (d Definition) Validate() error {
	if _, err := d.plan(); err != nil {
		return err
	}
	if !slices.Contains([]string{"", api.HealthAny, api.HealthPassing, api.HealthWarning, api.HealthCritical}, d.State) {
		return fmt.Errorf(`state must be "any", "passing", "warning" or "critical", not %q`, d.State)
	}
	hasProgram := len(d.Args) > 0 || d.Handler != ""
	switch d.HandlerType {
	case "", "script":
		if !hasProgram || len(d.Args) > 0 && d.Handler != "" {
			return errors.New(`a watch needs exactly one of args, handler, and handler_type = "http"`)
		}
		if !reflect.ValueOf(d.HTTP).IsZero() {
			return errors.New(`http_handler_config needs handler_type = "http"`)
		}
		return nil
	case "http":
		if hasProgram {
			return errors.New(`handler_type "http" does not go with args or handler`)
		}
		return d.HTTP.validate()
	}
	return fmt.Errorf(`handler_type must be "script" or "http", not %q`, d.HandlerType)
}

func (h HTTPHandler) validate() error {
	target, err := url.Parse(h.Path.Reveal())
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return errors.New("http_handler_config.path must be a URL that starts with http:// or https://")
	}
	if _, err := http.NewRequest(h.Method, h.Path.Reveal(), nil); err != nil {
		return errors.New("http_handler_config.method is not an HTTP method")
	}
	isInvalid := func(value acl.Secret) bool { return !httpguts.ValidHeaderFieldValue(value.Reveal()) }
	for name, values := range h.Header {
		if !httpguts.ValidHeaderFieldName(name) || slices.ContainsFunc(values, isInvalid) {
			return fmt.Errorf("http_handler_config.header %q has a character in its name or value that HTTP does not allow", name)
		}
	}
	return nil
}

// plan returns the watch's query. The library refuses the parameters that do not suit the type.
func (d Definition) plan() (*library.Plan, error) {
	params := map[string]any{}
	for name, text := range map[string]string{
		"type": d.Type, "key": d.Key, "prefix": d.Prefix, "service": d.Service, "service_id": d.ServiceID, "state": d.State, "name": d.Name, "filter": d.Filter,
	} {
		if text != "" {
			params[name] = text
		}
	}
	for name, on := range map[string]bool{"stale": d.Stale, "passingonly": d.PassingOnly} {
		if on {
			params[name] = true
		}
	}
	if d.Tags != nil {
		params["tag"] = d.Tags
	}
	return library.Parse(params)
}
