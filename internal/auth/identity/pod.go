package identity

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"muster/internal/auth/login/kubeauth"
	"muster/internal/cluster"
	"muster/internal/lib/wait"
	"muster/internal/store"
)

const (
	maxPodTokens = 64 // a container that keeps crashing never logs out; its oldest tokens go
	sweepEvery   = time.Second
)

var tokensByPod = store.NewIndex(tokens, func(t *Token) []string {
	if t.Pod.UID == "" {
		return nil
	}
	return []string{store.Key(t.AuthMethod, t.Pod.UID)}
})

// makeRoom keeps the pod of a new token within its limit.
func makeRoom(tx *store.Tx, t *Token) {
	if held := slices.Collect(tokensByPod.Find(tx.Snapshot, store.Key(t.AuthMethod, t.Pod.UID))); len(held) >= maxPodTokens {
		tokens.Delete(tx, slices.MinFunc(held, func(a, b *Token) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) }).AccessorID)
	}
}

type podEnd struct{ Method, UID string }

var endPod = store.NewCommand("acl-pod-end", func(tx *store.Tx, pod podEnd) (struct{}, error) {
	for _, t := range slices.Collect(tokensByPod.Find(tx.Snapshot, store.Key(pod.Method, pod.UID))) {
		tokens.Delete(tx, t.AccessorID)
	}
	return struct{}{}, nil
})

// podTokens returns the tokens that a method has given to pods. A secondary leaves the primary's to it.
func (s *Service) podTokens(state *store.Snapshot, method string) []*Token {
	all := slices.Collect(tokensByPod.Scan(state, store.Key(method, "")))
	return slices.DeleteFunc(all, func(t *Token) bool { return s.config.Primary != nil && t.global() })
}

// PodLeaderTask deletes a login's token when its pod has ended, whether or not that logged out.
// It also makes the claims to the names that pods used before claims were kept.
func (s *Service) PodLeaderTask() cluster.LeaderTask {
	return cluster.LeaderTask{Name: "end the tokens of pods", Run: func(ctx context.Context) error {
		var followers sync.WaitGroup
		defer followers.Wait()
		followed := map[*Method]context.CancelFunc{}
		return s.server.Repeat(ctx, func(state *store.Snapshot) (time.Time, error) {
			for m, stop := range followed {
				if methods.Get(state, m.Name) != m {
					stop()
					delete(followed, m)
				}
			}
			for m := range methods.Scan(state, "") {
				if m.Kubernetes != nil && followed[m] == nil && len(s.podTokens(state, m.Name)) > 0 {
					own, stop := context.WithCancel(ctx)
					followed[m] = stop
					followers.Go(func() { s.followPods(own, m) })
				}
			}
			return s.adoptNames(ctx, state)
		}, store.Exactly(loginTopic), tokens.Topic())
	}}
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
		case <-time.After(sweepEvery):
		case <-ctx.Done():
			return
		}
		select {
		case <-next:
			next, swept = changed.Next(), 0
		default:
		}
		state := s.state()
		if listed, current := pods.All(); current && swept != state.IndexOf(tokens.Topic()) && s.sweep(ctx, k, listed, s.podTokens(state, m.Name)) == nil {
			swept = state.IndexOf(tokens.Topic())
		}
	}
}

func (s *Service) sweep(ctx context.Context, k *kubeauth.Cluster, listed []kubeauth.Listed, held []*Token) error {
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
			_, err = endPod.Run(ctx, s.server, podEnd{t.AuthMethod, t.Pod.UID})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
