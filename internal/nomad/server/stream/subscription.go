package stream

import (
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/api/wire"
	"muster/internal/nomad/authz"
)

const (
	everyKey     = "*"
	maxSelectors = 1024
)

// topics are those that "*" stands for.
var topics = []api.Topic{
	api.TopicJob, api.TopicAllocation, api.TopicEvaluation, api.TopicDeployment, api.TopicService, api.TopicNode, api.TopicNodePool,
	topicHostVolume, topicCSIVolume, topicVariable, topicToken, topicPolicy, topicRole, topicAuthMethod, topicBindingRule,
}

// A selector is one ?topic.
type selector struct {
	topic api.Topic
	key   string
}

// A subscription is what a subscriber asked for.
type subscription struct {
	namespace string
	selectors map[selector]bool // with "*" spelt out as each topic
	// The caller must hold all of required, and one of oneOf if it asked for "*".
	required, oneOf []acl.Need
	unfiltered      []acl.Need // without which ACLs may leave events out
}

func parseSubscription(r *route.Request) (*subscription, error) {
	in := &subscription{namespace: r.Namespace(), selectors: map[selector]bool{}}
	asked := r.Query["topic"]
	if len(asked) > maxSelectors {
		return nil, wire.BadRequest("Invalid topic query: the limit is %d topics", maxSelectors)
	} else if len(asked) == 0 {
		asked = []string{string(api.TopicAll)}
	}
	for _, text := range asked {
		name, key, hasKey := strings.Cut(text, ":")
		if !hasKey {
			key = everyKey
		}
		switch topic := api.Topic(name); {
		case strings.Contains(key, ":") || key == "":
			return nil, wire.BadRequest("Invalid topic query: Invalid key value pair for topic, topic: %.200q", text)
		case topic == api.TopicAll:
			for _, topic := range topics {
				in.oneOf = include(in.oneOf, in.add(selector{topic, key}))
			}
		case slices.Contains(topics, topic):
			in.required = include(in.required, in.add(selector{topic, key}))
		case topic == "CSIPlugin":
			r.Warn("the topic CSIPlugin has no events: a plugin's health is in the events of its nodes")
		default:
			return nil, wire.BadRequest("Invalid topic query: Muster sends no events on %.64q, only on %v", name, topics)
		}
	}
	if len(in.selectors) == 0 {
		return nil, wire.BadRequest("Invalid topic query: Muster sends events only on %v", topics)
	}
	return in, nil
}

func include(needs []acl.Need, need acl.Need) []acl.Need {
	if slices.Contains(needs, need) {
		return needs
	}
	return append(needs, need)
}

// add subscribes to s, and returns what a caller needs to get any event from it.
func (in *subscription) add(s selector) acl.Need {
	in.selectors[s] = true
	some := eventHeader{Topic: s.topic, Key: s.key, Namespace: in.namespace}.need()
	all := some
	switch {
	case s.topic == topicVariable && (s.key == everyKey || in.namespace == authz.AllNamespaces):
		all = acl.VariableList.Over(acl.Tree, in.namespace)
		some = acl.VariableList.Over(acl.Somewhere, in.namespace)
	case some.Name == "*": // every namespace, or every pool
		all = some.Permission.Over(acl.Tree, "")
		some = some.Permission.Over(acl.Somewhere, "")
	}
	in.unfiltered = include(in.unfiltered, all)
	return some
}

func (in *subscription) authorize(r *route.Request) error {
	if err := r.Require(in.required...); err != nil || in.oneOf == nil {
		return err
	}
	return r.RequireAny(in.oneOf...)
}

func (in *subscription) wants(h eventHeader) bool {
	if h.Namespace != "" && in.namespace != authz.AllNamespaces && h.Namespace != in.namespace {
		return false
	}
	selected := func(key string) bool { return in.selectors[selector{h.Topic, key}] }
	return selected(everyKey) || selected(h.Key) || slices.ContainsFunc(h.FilterKeys, selected)
}
