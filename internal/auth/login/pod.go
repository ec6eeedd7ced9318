package login

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"muster/internal/auth/identity"
	"muster/internal/auth/login/kubeauth"
	"muster/internal/auth/nameclaim"
	"muster/internal/lib/wait"
	"muster/internal/store"
)

const (
	maxPodTokens     = 64 // a container that keeps crashing never logs out; its oldest tokens go
	podCheckInterval = time.Second
)

// makeRoom keeps the pod of a new token within its limit.
func evictOldestPodToken(tx *store.Tx, t *identity.Token) {
	if held := slices.Collect(identity.TokensByPod.Find(tx.Snapshot, store.Key(t.AuthMethod, t.Pod.UID))); len(held) >= maxPodTokens {
		identity.Tokens.Delete(tx, slices.MinFunc(held, func(a, b *identity.Token) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) }).AccessorID)
	}
}

type endedPod struct{ Method, UID string }

var endPod = store.NewCommand("acl-pod-end", func(tx *store.Tx, pod endedPod) (struct{}, error) {
	for _, t := range slices.Collect(identity.TokensByPod.Find(tx.Snapshot, store.Key(pod.Method, pod.UID))) {
		identity.Tokens.Delete(tx, t.AccessorID)
	}
	return struct{}{}, nil
})

// podTokens returns the tokens that a method has given to pods. A secondary leaves the primary's to it.
func (s *Service) podTokens(state *store.Snapshot, method string) []*identity.Token {
	all := slices.Collect(identity.TokensByPod.Scan(state, store.Key(method, "")))
	return slices.DeleteFunc(all, func(t *identity.Token) bool { return s.config.Secondary && t.IsGlobal() })
}

// endPodTokens deletes a login's token when its pod has ended, whether or not the pod logged out.
// It also makes the claims to the names that pods used before claims were kept.
func (s *Service) endPodTokens(ctx context.Context) error {
	var followers sync.WaitGroup
	defer followers.Wait()
	followed := map[*Method]context.CancelFunc{}
	return s.config.Server.Repeat(ctx, func(state *store.Snapshot) (time.Time, error) {
		for m, stop := range followed {
			if methods.Get(state, m.Name) != m {
				stop()
				delete(followed, m)
			}
		}
		for m := range methods.Scan(state, "") {
			if m.Kubernetes != nil && followed[m] == nil && len(s.podTokens(state, m.Name)) > 0 {
				methodCtx, stop := context.WithCancel(ctx)
				followed[m] = stop
				followers.Go(func() { s.followPods(methodCtx, m) })
			}
		}
		return nameclaim.AdoptFromTokens(ctx, s.config.Server, state)
	}, store.Exactly(loginTopic), identity.Tokens.Topic())
}

func (s *Service) followPods(ctx context.Context, m *Method) {
	var said time.Time
	failed := func(err error) {
		if time.Since(said) > time.Minute {
			said = time.Now()
			s.config.Logger.Warn("cannot follow the pods of an auth method, so their tokens outlive them: its service account must list and watch pods", "auth_method", m.Name, "error", err)
		}
	}
	k, err := m.Kubernetes.Open()
	if err != nil {
		failed(err)
		return
	}
	var changed wait.Signal
	var mirroring sync.WaitGroup
	defer mirroring.Wait()
	pods, next := k.Pods(changed.Fire, failed), changed.Next()
	mirroring.Go(func() { pods.Run(ctx) })
	for swept := uint64(0); ; {
		select {
		case <-time.After(podCheckInterval):
		case <-ctx.Done():
			return
		}
		select {
		case <-next:
			next, swept = changed.Next(), 0
		default:
		}
		state := s.state()
		if listed, current := pods.All(); current && swept != state.IndexOf(identity.Tokens.Topic()) && s.endMissingPods(ctx, k, listed, s.podTokens(state, m.Name)) == nil {
			swept = state.IndexOf(identity.Tokens.Topic())
		}
	}
}

func (s *Service) endMissingPods(ctx context.Context, k *kubeauth.Cluster, listed []kubeauth.ListedPod, held []*identity.Token) error {
	settled := map[string]bool{}
	for _, pod := range listed {
		settled[pod.Meta.UID] = true
	}
	for _, t := range held {
		if settled[t.Pod.UID] {
			continue
		}
		ended, err := k.Ended(ctx, t.Pod)
		if settled[t.Pod.UID] = true; ended {
			_, err = endPod.Run(ctx, s.config.Server, endedPod{t.AuthMethod, t.Pod.UID})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
