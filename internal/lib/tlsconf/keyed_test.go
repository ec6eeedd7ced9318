package tlsconf

import (
	"crypto/x509"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func chainOf(t rapid.TB, secrets ...[]byte) (chain []*x509.Certificate) {
	pair, err := Prove(secrets)
	if err != nil {
		t.Fatal(err)
	}
	for _, der := range pair.Certificate {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			t.Fatal(err)
		}
		chain = append(chain, cert)
	}
	return chain
}

func TestAChainProvesExactlyItsSecrets(t *testing.T) {
	secret := rapid.SliceOfN(rapid.ByteMax(1), 1, 3)
	rapid.Check(t, func(t *rapid.T) {
		held, asked := rapid.SliceOfN(secret, 0, 4).Draw(t, "held"), secret.Draw(t, "asked")
		want := slices.ContainsFunc(held, func(s []byte) bool { return slices.Equal(s, asked) })
		if got := Proves(chainOf(t, held...), PinOf(asked)); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestACertificateThatIsNotTheCallersProvesNothing(t *testing.T) {
	ours, theirs := []byte("ours"), []byte("theirs")
	// Any caller is shown a server's certificates, and can send them after one for a key of its own.
	if Proves(append(chainOf(t, theirs), chainOf(t, ours)...), PinOf(ours)) {
		t.Error("a copied certificate proves the secret")
	}
	relabelled := chainOf(t, theirs)
	relabelled[0].AuthorityKeyId = chainOf(t, ours)[0].AuthorityKeyId
	if Proves(relabelled, PinOf(ours)) {
		t.Error("a certificate that only names the authority proves the secret")
	}
}

// Nodes keep pins on disk, and agents of different versions must agree on them.
func TestThePinOfASecretNeverChanges(t *testing.T) {
	if got := PinOf([]byte("0123456789abcdef")); got != "cN15damc0lPEieK9VWiDF5goi5GUqOI_Ls1-9reaYMg" {
		t.Errorf("got %s", got)
	}
}
