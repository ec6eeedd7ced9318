package route

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func requestOf(body string) *Request {
	sent := httptest.NewRequest(http.MethodPut, "/", strings.NewReader(body))
	return &Request{Request: sent, w: httptest.NewRecorder(), router: new(Router), route: &entry{}}
}

func TestABodyThatWasCutOffStaysRefused(t *testing.T) {
	r := requestOf("")
	r.Body = http.MaxBytesReader(nil, io.NopCloser(strings.NewReader(`{"ID": "a"} and more`)), 11)
	for range 2 {
		if body, err := r.Bytes(); body != nil || err == nil || !strings.Contains(err.Error(), "too large") {
			t.Errorf("got %q, %v", body, err)
		}
	}
}

type parcel struct{ Parts []*parcel }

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
		costly := `{"Parts": [` + strings.Repeat("{},", 99_998) + `{}]}`
		first, second := requestOf(""), requestOf("")
		first.body, second.body = requestBody{read: true, bytes: []byte(costly)}, requestBody{read: true, bytes: []byte(costly)}
		if err := errors.Join(first.Decode(new(parcel)), requestOf("{}").Decode(new(parcel))); err != nil {
			t.Fatal(err)
		}
		if err := second.Decode(new(parcel)); err == nil || !strings.Contains(err.Error(), "overloaded") {
			t.Errorf("beside the first: got %v", err)
		}
		first.body.release()
		if err := second.Decode(new(parcel)); err != nil {
			t.Errorf("after the first: got %v", err)
		}
		second.body.release()
	})
}
