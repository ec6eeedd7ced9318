package wire

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

type parcel struct {
	ServiceID string `key:"service_id,instance"`
	Parts     []*parcel
	Meta      map[string]string
	Config    json.RawMessage
}

func TestDecodeDropsNothingInSilence(t *testing.T) {
	for body, want := range map[string]string{
		`{"service_id": "a"}`:                                "a",
		`{"Instance": "a", "serviceid": "a"}`:                "a",
		`{"ServiceID": "a", "service_id": ""}`:               "a",
		`{"\u0053ervice_ID": "a", "Namespace": "default"}`:   "a",
		`{"ServiceID": "a", "Meta": {"Namespace": "team"}}`:  "a",
		`{"ServiceID": "a", "Config": {"list": [null]}}`:     "a",
		`{"ServiceID": "a", "serviceID": "b"}`:               "ServiceID is given twice",
		`{"Parts": [{"Parts": [null]}]}`:                     "the list in Parts holds a null",
		`{"Parts": [{"partition": "team"}]}`:                 `field "partition"`,
		`{"PeerName": "default"}`:                            `field "PeerName"`,
		"{\"ServiceID\": \"a\xff\"}":                         "not UTF-8",
		`{"ServiceID": "a\udcff"}`:                           "not UTF-8",
		`{"ServiceID": "\uD83Da"}`:                           "not UTF-8",
		`{"ServiceID": "a"} {}`:                              "after top-level value",
		`{"Parts": [` + strings.Repeat("{},", 1e5) + `{}]}`:  "100000 objects",
		`{"Parts": [` + strings.Repeat("1,", 1e5) + `1]}`:    "100000 objects",
		`{"Config": [` + strings.Repeat("1,", 1<<20) + `1]}`: "1048576 JSON values",
		strings.Repeat("[", 200) + strings.Repeat("]", 200):  "128 levels",
	} {
		got := new(parcel)
		err := Consul.Decode([]byte(body), got, func([]byte, int) error { return nil })
		if want == "a" && (err != nil || got.ServiceID != want) || want != "a" && (err == nil || !strings.Contains(err.Error(), want) || got.Parts != nil) {
			t.Errorf("%.60s: got %q and %v, want %s", body, got.ServiceID, err, want)
		}
	}
}

func TestWholeSurrogatePairsAndEscapedBackslashesAreText(t *testing.T) {
	for _, written := range []string{`"\ud83d\uDE00"`, `"\\udcff"`, `"\ufffd\n\u00e9"`} {
		if !isText([]byte(written)) {
			t.Errorf("%s is refused", written)
		}
	}
}

func FuzzScanner(f *testing.F) {
	f.Add(` {"service_id": "a\"", "parts": [{"x": [1e3, true]}], "Meta": {"a": null}} `)
	f.Fuzz(func(t *testing.T, text string) {
		s := scanner{text: []byte(text)}
		if !json.Valid(s.text) || s.value(reflect.TypeFor[parcel](), "") != nil {
			return
		}
		if strings.TrimSpace(text[s.at:]) != "" || !json.Valid(s.respelled()) {
			t.Errorf("stopped at %d, and gave %s", s.at, s.respelled())
		}
	})
}
