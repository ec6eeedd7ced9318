package inject

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	maxReview     = 4 << 20          // the API server takes 3 MiB of a pod
	reviewTimeout = 30 * time.Second // the longest that it waits for a webhook
)

// A review is an AdmissionReview of admission.k8s.io/v1.
type review struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Request    *struct {
		UID       string `json:"uid"`
		Namespace string `json:"namespace"`
		Object    Pod    `json:"object"`
	} `json:"request,omitempty"`
	Response *admissionResponse `json:"response,omitempty"`
}

type admissionResponse struct {
	UID       string   `json:"uid"`
	Allowed   bool     `json:"allowed"`
	Status    *refusal `json:"status,omitempty"`
	PatchType string   `json:"patchType,omitempty"`
	Patch     []byte   `json:"patch,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
}

type refusal struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

func (in *Injector) handler(log hclog.Logger) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST /mutate", func(w http.ResponseWriter, r *http.Request) {
		var asked review
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxReview)).Decode(&asked)
		if err != nil || asked.Request == nil {
			http.Error(w, "want an AdmissionReview of a pod, of at most 4 MiB", http.StatusBadRequest)
			return
		}
		changes, warnings, err := in.mutate(&asked.Request.Object)
		v := &admissionResponse{UID: asked.Request.UID, Warnings: warnings}
		if err == nil && changes != nil {
			v.PatchType = "JSONPatch"
			v.Patch, err = json.Marshal(changes)
		}
		v.Allowed = err == nil
		if !v.Allowed {
			v.Status = &refusal{http.StatusBadRequest, err.Error()}
			log.Info("refused a pod", "namespace", asked.Request.Namespace, "account", account(&asked.Request.Object), "reason", err)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview", Response: v})
	})
	return mux
}

// Serve answers the API server at address until ctx ends. It listens only once it has a certificate that the API server trusts.
func (in *Injector) Serve(ctx context.Context, address string, cert *Certificate, log hclog.Logger) error {
	ctx, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	ready := make(chan struct{})
	markReady := sync.OnceFunc(func() { close(ready) })
	workers.Go(func() { cert.maintain(ctx, log, markReady) })
	select {
	case <-ready:
	case <-ctx.Done():
		return nil
	}
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:      in.handler(log),
		ReadTimeout:  reviewTimeout,
		WriteTimeout: reviewTimeout,
		IdleTimeout:  4 * reviewTimeout,
		ErrorLog:     log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
		TLSConfig:    &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return cert.serving.Load(), nil }},
	}
	workers.Go(func() {
		<-ctx.Done()
		_ = server.Shutdown(context.WithoutCancel(ctx)) // the timeouts bound it
	})
	log.Info("listening", "address", l.Addr())
	if err := server.ServeTLS(l, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
