package nomadcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/client"
	"muster/internal/cli/command"
)

var metricsCommand = &command.Command{
	Name:     "metrics",
	Summary:  "Print the agent's metrics",
	Examples: []string{"-format prometheus"},
	Reach:    command.Scheduler,
	Setup: withFlags(formats, func(f *command.Flags) action {
		form := f.String("format", "", "The `format`: prometheus, or JSON by default")
		pretty := f.Bool("pretty", false, "Indent the JSON")
		return func(c *call) error {
			if err := exclusive(f, "format", "pretty", "json", "t"); err != nil {
				return err
			}
			text, err := c.api.Operator().Metrics(&api.QueryOptions{Params: map[string]string{"format": *form}})
			if err != nil {
				return err
			}
			if !*pretty && !c.formatted() {
				c.Text(strings.TrimSpace(string(text)))
				return nil
			}
			var summary api.MetricsSummary
			if err := json.Unmarshal(text, &summary); err != nil {
				return err
			}
			return c.format(summary)
		}
	}),
}

var apiCommand = &command.Command{
	Name:    "api",
	Args:    "PATH",
	Summary: "Send a request to the agent with the usual address, token and TLS settings",
	Help: `Standard input, unless it is a terminal or the method is GET, is the body. The
reply is printed as it is, and the exit code is 1 if its status is an error.`,
	Examples: []string{"-X POST /v1/system/gc"},
	Reach:    command.Scheduler,
	Setup: withFlags(noShared, func(f *command.Flags) action {
		method := f.String("X", "", "The `method` (default: POST if there is a body, else GET)")
		headers := f.List("H", "A `header`, as \"Name: value\"")
		filter := f.String("filter", "", "The `expression` for ?filter")
		show := f.Bool("verbose", false, "Print the reply's status and headers to standard error")
		return func(c *call) (err error) {
			var body []byte
			if _, isTerminal := terminalOf(c.Stdin); !isTerminal && *method != http.MethodGet {
				if body, err = c.Data("-"); err != nil {
					return err
				}
			}
			if len(body) > 0 {
				*method = cmp.Or(*method, http.MethodPost)
			}
			request, err := c.request(cmp.Or(*method, http.MethodGet), c.Arg(0), *filter, body)
			if err != nil {
				return err
			}
			for _, header := range *headers {
				name, v, ok := strings.Cut(header, ":")
				if !ok {
					return errors.New(`-H must be "Name: value"`)
				}
				request.Header.Set(name, strings.TrimSpace(v))
			}
			response, err := c.api.Raw().Do(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			if *show {
				c.Warnf("< %s", response.Status)
				for name, values := range sorted(response.Header) {
					c.Warnf("< %s: %s", name, strings.Join(values, ", "))
				}
			}
			if _, err := io.Copy(c.Stdout, response.Body); err != nil || response.StatusCode < http.StatusBadRequest {
				return err
			}
			return command.Failf("\nThe agent answered %s", response.Status)
		}
	}),
}

// request builds a request to the agent. It takes no other host, which would be sent the token.
func (c *call) request(method, path, filter string, body []byte) (*http.Request, error) {
	config := c.Nomad.Config
	if !strings.HasPrefix(path, "/") {
		return nil, errors.New("PATH must start with /; the agent's address goes in -address")
	}
	agent := c.Nomad.Endpoint()
	agent.Datacenter = "" // A region in the path must win, so it is added below.
	request, err := agent.NewRequest(context.Background(), client.Request{Method: method, Path: path, Body: body})
	if err != nil {
		return nil, err
	}
	query, err := url.ParseQuery(request.URL.RawQuery)
	for name, v := range map[string]string{"filter": filter, "namespace": config.Namespace, "region": config.Region} {
		if v != "" && !query.Has(name) {
			query.Set(name, v)
		}
	}
	request.URL.RawQuery = query.Encode()
	return request, err
}
