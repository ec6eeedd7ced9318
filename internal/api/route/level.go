package route

import (
	"slices"

	"muster/internal/store"
)

// SenderLevel returns the highest feature level that the agent which sent the request knows.
func (r *Request) SenderLevel() store.Level {
	if r.origin == nil {
		return store.MaxLevel
	}
	return r.origin.level
}

// CheckReadable refuses a reply with a feature that the agent which asked for it would ignore or misread.
// Nothing is left out for an old reader instead, since a missing row can mean "allow".
func (r *Request) CheckReadable(features []store.Feature) error {
	for _, f := range features {
		if f.Level > r.SenderLevel() {
			return Conflict("The agent %.128q is too old for this data\nbecause: %s needs feature level %d, and that agent knows level %d\nto allow: upgrade that agent",
				r.AgentName(), f.Name, f.Level, r.SenderLevel())
		}
	}
	return nil
}

// clientFeatures returns the features of a handler's result that a client agent must know to act on it.
func clientFeatures(result any) []store.Feature {
	return slices.DeleteFunc(store.FeaturesOf(result), func(f store.Feature) bool { return f.Readers&store.Clients == 0 })
}

// checkOwnRead applies CheckReadable to a call that an agent makes for itself. What it only passes on, it need not understand.
func (r *Request) checkOwnRead(a *answer) error {
	if r.origin == nil || !r.origin.own {
		return nil
	}
	return r.CheckReadable(a.features)
}

// checkKeptOut refuses all that a server below the cluster's level sends. A released server
// cannot be taught to look at the level, but it logs this reply and passes it to its callers.
func (router *Router) checkKeptOut(from *origin) error {
	level := router.config.Server.Level()
	if from.level >= level || from.crossings > 0 || router.config.IsServer == nil || !router.config.IsServer(from.agent) {
		return nil
	}
	return Conflict("This server is kept out of the cluster: it knows feature level %d, and the cluster is at %d. Upgrade it.", from.level, level)
}
