package identity

import "muster/internal/store"

func init() {
	store.Enum(store.Level1, Consul, Nomad)
	store.Enum(store.Level1, Client, Management)
	store.Enum[MethodType](store.Level1, "jwt", "kubernetes")
	store.Enum[BindType](store.Level1, "service", "node", "role", "policy", "templated-policy")

	// A client agent compiles the rules of the tokens that it is shown.
	store.ReadBy[Policy](store.Clients)
	store.ReadBy[Rights](store.Clients)
}
