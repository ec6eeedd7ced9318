package catalogsync

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"

	"muster/internal/api/client"
	"muster/internal/auth/kubename"
	"muster/internal/consul/catalog"
)

// nameOf returns the service name and the namespace of one of the sync's instances. For a proxy, that is the name of its
// service.
func nameOf(instance *catalog.Service) (service, namespace string) {
	service = instance.Service
	if instance.Kind == catalog.ProxyKind {
		service = instance.Proxy.DestinationServiceName
	}
	return kubename.Fold(service), instance.Meta[namespaceKey]
}

// namesInUse returns the names of the sync's stored instances.
func namesInUse(stored []*catalog.Service) (used []kubename.Claim) {
	byName := map[string][]string{}
	for _, instance := range stored {
		service, namespace := nameOf(instance)
		if instance.Meta[ownerKey] != "" && namespace != "" && !slices.Contains(byName[service], namespace) {
			byName[service] = append(byName[service], namespace)
		}
	}
	for _, service := range slices.Sorted(maps.Keys(byName)) {
		used = append(used, kubename.Claim{Service: service, Namespaces: byName[service]})
	}
	return used
}

func (s *Syncer) readNames(ctx context.Context) (names kubename.Listing, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := s.Catalog.Raw().Query(kubename.ListPath, &names, new(api.QueryOptions).WithContext(ctx))
	if err != nil && client.Status(err) != http.StatusNotFound { // A server that is not upgraded yet answers 404.
		return names, fmt.Errorf("read the claims to service names: %w", err)
	}
	return names, nil
}

// configureNames tells the servers which names are shared and, the first time, which names are in use.
func (s *Syncer) configureNames(ctx context.Context, first bool, stored []*catalog.Service) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	settings := kubename.Settings{Shared: s.Shared}
	if first {
		settings.InUse = namesInUse(stored)
	}
	if _, err := s.Catalog.Raw().Write(kubename.ListPath, settings, nil, new(api.WriteOptions).WithContext(ctx)); err != nil {
		return fmt.Errorf("set the shared service names: %w", err)
	}
	s.Log.Info("set the shared service names", "shared", len(settings.Shared), "adopted", len(settings.InUse))
	return nil
}

// enforceOwners claims the names that desired needs, and takes out of it the rows whose namespace has no right to their name.
// With an error, desired must not be applied.
func (s *Syncer) enforceOwners(ctx context.Context, desired *desiredState, stored []*catalog.Service) (failures []error, err error) {
	names, err := s.readNames(ctx)
	if err != nil || !names.Enforced {
		return nil, err
	}
	if !names.Configured || !maps.EqualFunc(names.Shared, s.Shared, slices.Equal) {
		err = s.configureNames(ctx, !names.Configured, stored)
		if err != nil && !names.Configured {
			return nil, err
		}
		if err != nil {
			failures = append(failures, err)
		}
		if names, err = s.readNames(ctx); err != nil {
			return nil, err
		}
	}
	owners := map[string][]string{}
	for _, c := range names.Claims {
		owners[c.Service] = c.Namespaces
	}
	claimants := s.claimants(desired, names.Shared, owners)
	failures = append(failures, s.take(ctx, claimants, owners)...)
	desired.dropUnowned(stored, names.Shared, owners)
	return failures, nil
}

// claims reports whether the sync claims an instance's name. With ACLs a pod's login claims it instead, so that an account
// which may not log in cannot keep a name from others.
func (r Rules) claims(instance *catalog.Service) bool {
	return !r.ACLs || instance.Meta[ownerKey] != podKind
}

// claimants returns a row for each name that needs an owner: that of the oldest object which wants it.
func (r Rules) claimants(desired *desiredState, shared kubename.Sharing, owners map[string][]string) []row {
	oldest := map[string]row{}
	for _, candidate := range desired.rows {
		if candidate.instance == nil || !r.claims(candidate.instance) {
			continue
		}
		service, namespace := nameOf(candidate.instance)
		if shared.StatusOf(service, namespace, owners[service]) != kubename.Free {
			continue
		}
		rival, contested := oldest[service]
		if !contested || cmp.Or(candidate.from.created.Compare(rival.from.created), strings.Compare(candidate.from.name, rival.from.name)) < 0 {
			oldest[service] = candidate
		}
	}
	return slices.Collect(maps.Values(oldest))
}

// take claims the names of rows, and adds those that it gets to owners.
func (s *Syncer) take(ctx context.Context, rows []row, owners map[string][]string) (failures []error) {
	results := make([]error, len(rows))
	var writes errgroup.Group
	writes.SetLimit(maxWrites)
	for i, r := range rows {
		writes.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			service, namespace := nameOf(r.instance)
			results[i] = kubename.Take(ctx, s.Catalog, service, namespace)
			return nil
		})
	}
	_ = writes.Wait() // each write keeps its own error
	for i, r := range rows {
		service, namespace := nameOf(r.instance)
		if results[i] != nil {
			failures = append(failures, fmt.Errorf("%s: claim the name %q: %w", r.from.name, service, results[i]))
		} else {
			owners[service] = []string{namespace}
		}
	}
	return failures
}

// dropUnowned removes the rows under another namespace's name. While a name has no owner, what is stored stays and nothing is added.
func (desired *desiredState) dropUnowned(stored []*catalog.Service, shared kubename.Sharing, owners map[string][]string) {
	byID := map[string]*catalog.Service{}
	for _, instance := range stored {
		byID[instance.ID] = instance
	}
	for id, r := range desired.rows {
		instance := cmp.Or(r.instance, byID[id])
		if instance == nil {
			continue
		}
		service, namespace := nameOf(instance)
		switch shared.StatusOf(service, namespace, owners[service]) {
		case kubename.Allowed:
		case kubename.Free:
			r.instance = nil
			desired.rows[id] = r
		case kubename.Taken:
			delete(desired.rows, id)
			desired.problems = append(desired.problems, fmt.Errorf("%s: %w", r.from.name, kubename.Refusal(service, namespace)))
		}
	}
}
