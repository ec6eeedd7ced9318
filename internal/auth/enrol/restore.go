package enrol

import (
	"slices"

	"muster/internal/auth/identity"
	"muster/internal/store"
)

func init() { store.OnRestore(store.Level2, keepMembership) }

// keepMembership leaves a managed cluster its own machines, keys and invitations when it restores a snapshot.
// The snapshot's would let evicted machines back in, and shut out those that have joined since.
func keepMembership(tx *store.Tx, current *store.Snapshot) {
	if TrustIn(current) == nil {
		return
	}
	for m := range Machines.Scan(tx.Snapshot, "") {
		now := Machines.Get(current, string(m.Key))
		if now == nil || now.IsEvicted() || now.DNSToken != m.DNSToken {
			identity.Tokens.Delete(tx, m.DNSToken)
		}
	}
	for m := range Machines.Scan(current, "") {
		if token := identity.Tokens.Get(current, m.DNSToken); token != nil {
			identity.Tokens.Put(tx, token)
		}
	}
	copyTable(tx, current, trusts)
	copyTable(tx, current, Machines)
	copyTable(tx, current, invitations)
}

// SurvivesRestore reports whether a restore leaves current's row of a pair as it is, whatever the snapshot has.
func SurvivesRestore(current *store.Snapshot, p store.Pair) bool {
	if token, ok := p.Current.(*identity.Token); ok {
		return machinesByToken.First(current, token.AccessorID) != nil
	}
	return TrustIn(current) != nil && slices.Contains([]string{trusts.Name(), Machines.Name(), invitations.Name()}, p.Table)
}

func copyTable[R any](tx *store.Tx, from *store.Snapshot, table *store.Table[R]) {
	for _, row := range slices.Collect(table.Scan(tx.Snapshot, "")) {
		table.Delete(tx, table.KeyOf(row))
	}
	for row := range table.Scan(from, "") {
		table.Put(tx, row)
	}
}
