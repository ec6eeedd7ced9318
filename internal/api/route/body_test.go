package route

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func requestOf(api API, method, target, body string) *Request {
	sent := httptest.NewRequest(method, target, strings.NewReader(body))
	return &Request{Request: sent, Query: sent.URL.Query(), w: httptest.NewRecorder(), router: &Router{config: Config{API: api}}, route: &entry{}}
}

func TestABodyThatWasCutOffStaysRefused(t *testing.T) {
	r := requestOf(Consul, "PUT", "/", "")
	r.Body = http.MaxBytesReader(nil, io.NopCloser(strings.NewReader(`{"ID": "a"} and more`)), 11)
	for range 2 {
		if body, err := r.Bytes(); body != nil || err == nil || !strings.Contains(err.Error(), "too large") {
			t.Errorf("got %q, %v", body, err)
		}
	}
}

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
		r, got := requestOf(Consul, "PUT", "/", body), new(parcel)
		err := r.Decode(got)
		r.releaseBody()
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

func FuzzSurvey(f *testing.F) {
	f.Add(` {"service_id": "a\"", "parts": [{"x": [1e3, true]}], "Meta": {"a": null}} `)
	f.Fuzz(func(t *testing.T, text string) {
		s := survey{text: []byte(text)}
		if !json.Valid(s.text) || s.value(reflect.TypeFor[parcel](), "") != nil {
			return
		}
		if strings.TrimSpace(text[s.at:]) != "" || !json.Valid(s.respelled()) {
			t.Errorf("stopped at %d, and gave %s", s.at, s.respelled())
		}
	})
}

func TestAnEmptySwitchIsOffOnTheNomadAPIEvenWhenPassedOn(t *testing.T) {
	for _, c := range []struct {
		api           API
		method, query string
		want          bool
	}{
		{Consul, "DELETE", "x=", true}, {Consul, "PUT", "x=0", false},
		{Nomad, "PUT", "a=&x", true}, {Nomad, "PUT", "a&x=", false},
		{Nomad, "DELETE", "x", false}, {Nomad, "DELETE", "x=", false}, {Nomad, "DELETE", "x=true", true},
	} {
		first := requestOf(c.api, c.method, "/?"+c.query, "")
		for _, r := range []*Request{first, requestOf(c.api, c.method, first.onward(), "")} {
			if got, err := r.Bool("x"); got != c.want || err != nil {
				t.Errorf("%+v as %s: got %v, %v", c, r.URL, got, err)
			}
		}
	}
}

func TestAPartlyEscapedPathKeepsItsEscapedSlash(t *testing.T) {
	u, _ := url.ParseRequestURI("/v1/job/é%2Fsummary")
	keepEscapedSlashes(u)
	if got := u.EscapedPath(); got != "/v1/job/%C3%A9%2Fsummary" {
		t.Errorf("got %s", got)
	}
}

func TestAStalledUploadGivesWayAndAQuickOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, interrupted := newUploadPool(10), make(chan struct{})
		quick := pool.begin(func() { t.Error("the quick upload was cut off") })
		stalled := pool.begin(func() { close(interrupted) })
		if err := errors.Join(quick.beginRead(t.Context(), 10), quick.endRead(), stalled.beginRead(t.Context(), 10)); err != nil {
			t.Fatal(err)
		}
		go func() {
			<-interrupted
			if stalled.endRead() == nil {
				t.Error("the stalled upload may go on")
			}
			stalled.end()
		}()
		next, began := pool.begin(nil), time.Now()
		if err := errors.Join(next.beginRead(t.Context(), 10), next.endRead()); err != nil || time.Since(began) != slowUpload+roomCheck {
			t.Fatalf("got %v after %v", err, time.Since(began))
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := pool.begin(nil).beginRead(ctx, 1); err == nil {
			t.Error("a second upload went past the limit")
		}
	})
}

func TestACostlyBodyWaitsItsTurnAndASmallOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		costly := `{"Parts": [` + strings.Repeat("{},", maxObjects-2) + `{}]}`
		first, second := requestOf(Consul, "PUT", "/", ""), requestOf(Consul, "PUT", "/", "")
		first.body, second.body = requestBody{read: true, bytes: []byte(costly)}, requestBody{read: true, bytes: []byte(costly)}
		if err := errors.Join(first.Decode(new(parcel)), requestOf(Consul, "PUT", "/", "{}").Decode(new(parcel))); err != nil {
			t.Fatal(err)
		}
		if err := second.Decode(new(parcel)); err == nil || !strings.Contains(err.Error(), "overloaded") {
			t.Errorf("beside the first: got %v", err)
		}
		first.releaseBody()
		if err := second.Decode(new(parcel)); err != nil {
			t.Errorf("after the first: got %v", err)
		}
		second.releaseBody()
	})
}
