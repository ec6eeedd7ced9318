package inject

import (
	"bytes"
	"testing"
	"time"
)

func TestRenewalKeepsTheLastCertificateTrusted(t *testing.T) {
	const host = "muster-injector.muster.svc"
	now := time.Now()
	renew := func(k keySet) keySet {
		next, err := k.renew(host, now.Add(certificateLife))
		if err != nil {
			t.Fatal(err)
		}
		return next
	}
	first := renew(keySet{})
	second := renew(first)
	third := renew(second)
	for _, c := range []struct {
		what       string
		cert, from keySet
		host       string
		at         time.Time
		fit        bool
	}{
		{"a new certificate", first, first, host, now.Add(renewalMargin), true},
		{"one near its end", first, first, host, now.Add(certificateLife + time.Hour), false},
		{"one for another name", first, first, "127.0.0.1", now, false},
		{"the one before a renewal", first, second, host, now, true},
		{"the one before two", first, third, host, now, false},
		{"an empty Secret", keySet{}, keySet{}, host, now, false},
	} {
		if _, err := (keySet{c.cert.Cert, c.cert.Key, c.from.Bundle}).pair(c.host, c.at); (err == nil) != c.fit {
			t.Errorf("%s: got %v, want fit=%v", c.what, err, c.fit)
		}
	}
	if bytes.Contains(third.Bundle, []byte("KEY-----")) {
		t.Error("the bundle holds a key")
	}
}
