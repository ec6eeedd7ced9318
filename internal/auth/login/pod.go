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
	maxPodTokens     = 64 // a container that keeps crashing never logs out, so its oldest tokens are deleted
	podCheckInterval = time.Second
)

// evictOldestPodToken deletes the oldest token of t's pod, if the pod has as many as it may.
func evictOldestPodToken(tx *store.Tx, t *identity.Token) {
	held := slices.Collect(identity.TokensByPod.Find(tx.Snapshot, store.Key(t.AuthMethod, t.Pod.UID)))
	if len(held) >= maxPodTokens {
		oldest := slices.MinFunc(held, func(a, b *identity.Token) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
		identity.Tokens.Delete(tx, oldest.AccessorID)
	}
}

type endedPod struct{ Method, UID string }

var endPod = store.NewCommand("acl-pod-end", func(tx *store.Tx, pod endedPod) (struct{}, error) {
	for _, t := range slices.Collect(identity.TokensByPod.Find(tx.Snapshot, store.Key(pod.Method, pod.UID))) {
		identity.Tokens.Delete(tx, t.AccessorID)
	}
	return struct{}{}, nil
})

// podTokens returns the tokens that an auth method has given to pods. A secondary datacenter leaves global tokens to the primary.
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

// followPods watches the pods of an auth method's cluster, and deletes the tokens of those that end, until ctx ends.
func (s *Service) followPods(ctx context.Context, m *Method) {
	var warnedAt time.Time
	failed := func(err error) {
		if time.Since(warnedAt) > time.Minute {
			warnedAt = time.Now()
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
	pods := k.Pods(changed.Fire, failed)
	next := changed.Next()
	mirroring.Go(func() { pods.Run(ctx) })
	var checkedAt uint64 // the index of the tokens that were last compared with the pods; zero after a pod has changed
	for wait.Sleep(ctx, podCheckInterval) {
		select {
		case <-next:
			next = changed.Next()
			checkedAt = 0
		default:
		}
		state := s.state()
		index := state.IndexOf(identity.Tokens.Topic())
		listed, current := pods.All()
		if !current || checkedAt == index {
			continue
		}
		if err := s.endMissingPods(ctx, k, listed, s.podTokens(state, m.Name)); err == nil {
			checkedAt = index
		}
	}
}

// endMissingPods deletes the tokens of the pods that are not listed, once Kubernetes confirms that they have ended.
func (s *Service) endMissingPods(ctx context.Context, k *kubeauth.Cluster, listed []kubeauth.ListedPod, held []*identity.Token) error {
	checked := map[string]bool{}
	for _, pod := range listed {
		checked[pod.Meta.UID] = true
	}
	for _, t := range held {
		if checked[t.Pod.UID] {
			continue
		}
		ended, err := k.Ended(ctx, t.Pod)
		checked[t.Pod.UID] = true
		if ended {
			_, err = endPod.Run(ctx, s.config.Server, endedPod{t.AuthMethod, t.Pod.UID})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
