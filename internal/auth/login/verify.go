package login

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/auth/login/kubeauth"
)

// A methodVersion names one version of an auth method, so that an update makes a new verifier.
type methodVersion struct {
	name        string
	modifyIndex uint64
}

// verify returns the attributes that a bearer token proves to m and, for a login from Kubernetes, its pod.
func (s *Service) verify(ctx context.Context, m *Method, bearer acl.Secret) (jwtauth.Attributes, identity.Pod, error) {
	if m.Kubernetes != nil {
		return s.review(ctx, m, bearer)
	}
	claims, err := s.verifier(m).Verify(bearer, time.Now())
	if err != nil {
		return jwtauth.Attributes{}, identity.Pod{}, err
	}
	attributes, err := s.mapClaims(m, claims)
	return attributes, identity.Pod{}, err
}

func (s *Service) mapClaims(m *Method, claims jwtauth.Claims) (jwtauth.Attributes, error) {
	if m.Verbose && s.config.Logger.IsDebug() {
		text, _ := json.Marshal(claims) // they were decoded from JSON
		s.config.Logger.Debug("a login's claims", "auth_method", m.Name, "claims", string(text))
	}
	return m.Config.Attributes(claims)
}

func (s *Service) verifier(m *Method) *jwtauth.Verifier {
	key := methodVersion{m.Name, m.ModifyIndex}
	v, known := s.verifiers.Get(key)
	if !known {
		schedulerKeys := func(keyID string) []jose.JSONWebKey { return s.config.Scheduler.SigningKeys(s.state(), keyID) }
		v = &jwtauth.Verifier{Config: m.Config, SchedulerKey: schedulerKeys}
		s.verifiers.Put(key, v, 1)
	}
	return v
}

func (s *Service) kubernetes(m *Method) (*kubeauth.Cluster, error) {
	key := methodVersion{m.Name, m.ModifyIndex}
	if k, known := s.clusters.Get(key); known {
		return k, nil
	}
	k, err := m.Kubernetes.Open()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", kubeauth.ErrNoReview, err)
	}
	s.clusters.Put(key, k, 1)
	return k, nil
}

// review asks Kubernetes which service account and pod a bearer token belongs to.
func (s *Service) review(ctx context.Context, m *Method, bearer acl.Secret) (attributes jwtauth.Attributes, pod identity.Pod, err error) {
	k, err := s.kubernetes(m)
	if err != nil {
		return attributes, pod, err
	}
	select {
	case s.reviews <- struct{}{}:
		defer func() { <-s.reviews }()
	default:
		return attributes, pod, fmt.Errorf("%w: %d reviews are under way", kubeauth.ErrNoReview, maxReviews)
	}
	account, pod, err := k.Review(ctx, bearer)
	if err != nil {
		return attributes, pod, err
	}
	attributes.ServiceAccount = account
	account["name"], err = k.NameOf(ctx, account["namespace"], account["name"])
	if errors.Is(err, kubeauth.ErrAccountHidden) {
		k.Warned.Do(func() {
			s.config.Logger.Warn("logins ignore the annotation "+kubeauth.NameAnnotation, "auth_method", m.Name, "error", err)
		})
		return attributes, pod, nil
	}
	return attributes, pod, err
}
