package provider

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"muster/internal/acl"
)

// An intention is the muster_intention resource, and also the body of its requests.
type intention struct {
	ID              string            `tfsdk:"id" json:"-"`
	Datacenter      string            `tfsdk:"datacenter" json:"-"`
	SourceName      string            `tfsdk:"source_name"`
	DestinationName string            `tfsdk:"destination_name"`
	Action          string            `tfsdk:"action"`
	Description     string            `tfsdk:"description"`
	Meta            map[string]string `tfsdk:"meta" json:",omitempty"`
}

const everyService = "*"

var intentionKind = kind[intention]{
	name: "intention",
	attributes: attributes{
		"id":               derivedText,
		"datacenter":       defaultedName,
		"source_name":      requiredName,
		"destination_name": requiredName,
		"description":      optionalText,
		"meta":             optionalMap,
		"action":           requiredChoice("allow", "deny"),
	},
	datacenter: func(m *intention) *string { return &m.Datacenter },
	global:     always[intention],

	complete: func(m, _, _ *intention) { m.ID = m.SourceName + "/" + m.DestinationName },
	toRead: func(m *intention) []demand {
		return []demand{{toReadIntentions(m.DestinationName), toReadIntentions(m.SourceName)}}
	},
	toWrite: func(m, old *intention) []demand {
		if old != nil && old.DestinationName != m.DestinationName {
			return append(m.toChange(), old.toChange()...)
		}
		return m.toChange()
	},
	toRemove: (*intention).toChange,

	identify: (*intention).identify,
	read:     (*intention).read,
	write:    (*intention).write,
	remove:   func(m *intention, s site) error { return s.delete(m.target()) },
}

func toReadIntentions(service string) acl.Need {
	if service == everyService {
		return acl.IntentionRead.Over(acl.Somewhere, "")
	}
	return acl.IntentionRead.On(service)
}

func (m *intention) toChange() []demand {
	if m.DestinationName == everyService {
		return all(acl.IntentionWrite.Over(acl.Tree, ""))
	}
	return all(acl.IntentionWrite.Over(acl.AnyCase, m.DestinationName))
}

func (m *intention) target() string {
	return "/v1/connect/intentions/exact?" + url.Values{"source": {m.SourceName}, "destination": {m.DestinationName}}.Encode()
}

func (m *intention) identify(id string) error {
	m.SourceName, m.DestinationName, _ = strings.Cut(id, "/")
	if m.SourceName == "" || m.DestinationName == "" {
		return errors.New("it must be SOURCE/DESTINATION")
	}
	m.ID = id
	return nil
}

func (m *intention) read(s site) error {
	stored := intention{ID: m.ID, Datacenter: m.Datacenter}
	if err := s.get(m.target(), &stored); err != nil {
		return err
	}
	if stored.Action == "" { // A plan would show only the action, and an apply would drop the permissions.
		return fmt.Errorf("the intention from %q to %q has Permissions, which this resource cannot describe: "+
			"remove it from the state and the configuration, or delete the intention", m.SourceName, m.DestinationName)
	}
	*m = stored
	return nil
}

// write adds a renamed intention before it removes the old one, so that a deny leaves no gap.
func (m *intention) write(s site, old *intention) error {
	if old != nil && old.ID == m.ID {
		return s.put(m.target(), m, nil)
	}
	other := *m
	err := other.read(s)
	if err == nil && other.Action != m.Action {
		return fmt.Errorf("an intention from %q to %q exists, and says %s: import it to change that", m.SourceName, m.DestinationName, other.Action)
	}
	if err != nil && !errors.Is(err, errGone) {
		return err
	}
	if err := s.put(m.target(), m, nil); err != nil || old == nil {
		return err
	}
	return s.delete(old.target())
}
