package enrol

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

var sampleCode = Code{
	secret: [secretSize]byte{1, 2, 3}, pin: KeyID(strings.Repeat("ab", pinSize)),
	servers: []netip.AddrPort{netip.MustParseAddrPort("10.0.0.1:8300"), netip.MustParseAddrPort("[2001:db8::1]:8300")},
}

func TestACodeIsReadAsPeopleSaveIt(t *testing.T) {
	text := sampleCode.reveal()
	for _, saved := range []string{text, strings.ToUpper(text), " '" + text + "'\r\n", "# muster1old\nmuster cluster join " + text + " # web\n"} {
		if got, err := ParseCode(saved); err != nil || !reflect.DeepEqual(got, sampleCode) {
			t.Errorf("%q gives %v, %v", saved, got, err)
		}
	}
	other := sampleCode
	other.secret[0]++
	if _, err := ParseCode(text + "\n" + other.reveal()); err == nil {
		t.Error("one of two invitations was picked")
	}
}

func TestEverySlipInACodeIsFound(t *testing.T) {
	text := sampleCode.reveal()
	for i := range text {
		damaged := []string{text[:i], text[:i] + text[i+1:]}
		for _, r := range "abcdefghijklmnopqrstuvwxyz234567" {
			damaged = append(damaged, text[:i]+string(r)+text[i+1:])
		}
		for _, slip := range damaged {
			if _, err := ParseCode(slip); err == nil && slip != text {
				t.Fatalf("%q was accepted", slip)
			}
		}
	}
}

func FuzzParseCode(f *testing.F) {
	f.Add(sampleCode.reveal())
	f.Fuzz(func(t *testing.T, text string) {
		code, err := ParseCode(text)
		if err == nil && (len(code.servers) == 0 || !strings.Contains(strings.ToLower(text), code.reveal())) {
			t.Errorf("%q gives %v", text, code)
		}
	})
}
