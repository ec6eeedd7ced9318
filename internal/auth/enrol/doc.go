// Package enrol manages the machines of a cluster that `muster cluster init` made: who may join, each
// agent's certificate, the gossip key, and eviction.
//
// # A machine is its key
//
// A machine makes a private key when it joins, and trades an invitation for a [Machine] row with that key's digest.
// The trade gives it no secret. From then on its agent holds a blocking query open to the leader (follow.go, renew.go),
// over TLS in which only the key counts. The answer is a [Bundle]: the CA, the gossip keys and, when due, a certificate.
// So an agent recovers by itself from an expired certificate and from any rotation that it missed.
//
// Servers also get the CA's key, and sign their own certificates, since they need those before there is a leader.
//
// # Who is admitted
//
// The cluster port admits a certificate from the current CA, unless its key was evicted. It also admits the key of any server,
// and that of a client whose last certificate has not expired. That keeps agents in touch during a rotation, and lets
// the old CA go at once, which matters when an evicted server has its key. Each CA is also signed by the one before,
// so an agent that trusts only an older one accepts the newer.
//
// # Rotation
//
// A rotation has three steps: add the new keys, encrypt gossip with the new one, drop the old ones. Before each further step
// the leader waits, for a limited time, until every live agent has the last. Gossip never carries a key.
package enrol
