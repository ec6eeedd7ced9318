package command

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"muster/internal/api/wire"
)

const (
	defaultPolicyHeader = "X-Consul-Default-ACL-Policy"

	maxRefusal = 1 << 20 // bytes of a 403's body that are shown
)

// An explainer is the transport of every command. It prints the warnings and explanations that the agent sends in headers,
// which the official libraries would drop.
type explainer struct {
	next     http.RoundTripper
	terminal Terminal
	program  string

	listing atomic.Bool
	// A watch repeats its request for ever, but says each of these once.
	saidFiltered, saidAnonymous atomic.Bool
}

func (e *explainer) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := e.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	header := response.Header
	for _, warning := range header.Values(wire.WarningHeader) {
		e.terminal.Warnf("Warning: %s", warning)
	}
	answered := response.StatusCode == http.StatusOK || response.StatusCode == http.StatusNotFound
	switch {
	case response.StatusCode == http.StatusForbidden:
		if err := completeRefusal(response); err != nil {
			return nil, err
		}
	case header.Get(wire.FilteredHeader) == "true", header.Get(wire.NomadFilteredHeader) == "true":
		found := Hidden{true, header.Get(wire.MissingHeader), header.Get(wire.DecisionHeader)}
		if note, ok := request.Context().Value(hiddenKey{}).(*Hidden); ok {
			*note = found
		} else {
			e.warnFiltered(found)
		}
	case answered && e.listing.Load() && withoutToken(request) && header.Get(defaultPolicyHeader) == "deny":
		said := e.saidAnonymous.Swap(true)
		if !said && !e.saidFiltered.Load() {
			e.terminal.Warnf("Note: this ran with no token, and ACLs deny by default, so results may be missing. Set -token-file or CONSUL_HTTP_TOKEN.")
		}
	}
	return response, nil
}

func withoutToken(request *http.Request) bool {
	return request.Header.Get(wire.Consul.Dialect().TokenHeader) == ""
}

// Hidden says whether ACLs shortened a list, and why.
type Hidden struct {
	Some              bool
	Missing, Decision string
}

type hiddenKey struct{}

// Note returns a context whose requests fill in h, instead of printing a warning.
func (h *Hidden) Note(ctx context.Context) context.Context {
	return context.WithValue(ctx, hiddenKey{}, h)
}

func (e *explainer) warnFiltered(h Hidden) {
	if !h.Some {
		return
	}
	said := e.saidFiltered.Swap(true)
	if said {
		return
	}
	e.terminal.Warnf("Warning: ACLs may have hidden some results from this token.")
	if h.Missing != "" {
		e.terminal.Warnf("missing permission: %s", h.Missing)
	}
	if id := h.Decision; id != "" {
		e.terminal.Warnf("decision: %s", id)
		e.terminal.Warnf("With acl:read, \"%s acl explain %s\" names the rule.", e.program, id)
	}
}

// completeRefusal adds the missing permission and the decision's ID, from the headers, to a refusal that has only Consul's
// single line. The refusals of the anonymous token and of an unknown token are like that.
func completeRefusal(response *http.Response) error {
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxRefusal))
	text := strings.TrimSpace(string(body))
	if !strings.Contains(text, "\n") {
		if missing := response.Header.Get(wire.MissingHeader); missing != "" {
			text += "\nmissing permission: " + missing
		}
		if id := response.Header.Get(wire.DecisionHeader); id != "" {
			text += "\ndecision: " + id
		}
	}
	response.Body = io.NopCloser(strings.NewReader(text))
	response.ContentLength = int64(len(text))
	return err
}
