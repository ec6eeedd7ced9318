package route

import (
	"slices"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/store"
)

// SenderLevel returns the highest feature level that the agent which sent the request knows.
func (r *Request) SenderLevel() store.Level {
	if r.sender == nil {
		return store.MaxLevel
	}
	return r.sender.Level
}

// CheckReadable refuses a reply with a feature that the agent which asked for it would ignore or misread.
// Nothing is left out for an old reader instead, since a missing row can mean "allow".
func (r *Request) CheckReadable(features []store.Feature) error {
	for _, f := range features {
		if f.Level > r.SenderLevel() {
			return wire.Conflict("The agent %.128q is too old for this data\nbecause: %s needs feature level %d, and that agent knows level %d\nto allow: upgrade that agent",
				r.AgentName(), f.Name, f.Level, r.SenderLevel())
		}
	}
	return nil
}

// clientFeatures returns the features of a handler's result that a client agent must know to act on it.
func clientFeatures(result any) []store.Feature {
	return slices.DeleteFunc(store.FeaturesOf(result), func(f store.Feature) bool { return f.Readers&store.Clients == 0 })
}

// checkSenderCanRead applies CheckReadable to a call that an agent makes for itself. What it only passes on, it need not understand.
func checkSenderCanRead(r *Request, a *answer) error {
	if r.sender == nil || !r.sender.ForItself {
		return nil
	}
	return r.CheckReadable(a.features)
}

// checkServerLevel refuses all that a server below the cluster's level sends. A released server
// cannot be taught to look at the level, but it logs this reply and passes it to its callers.
func (router *Router) checkServerLevel(sender *link.Sender) error {
	level := router.config.Server.Level()
	if sender.Level >= level || sender.WANHops > 0 || router.config.IsServer == nil || !router.config.IsServer(sender.Agent) {
		return nil
	}
	return wire.Conflict("This server is kept out of the cluster: it knows feature level %d, and the cluster is at %d. Upgrade it.", sender.Level, level)
}
