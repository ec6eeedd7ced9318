// Package kubeauth checks a service account's token with Kubernetes, and tells which pods have ended.
package kubeauth

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"muster/internal/acl"
	"muster/internal/auth/identity"
	"muster/internal/lib/kubeapi"
	"muster/internal/store"
)

// Config is the configuration of an auth method of type kubernetes. With no Host, the server uses the service account of its own pod.
type Config struct {
	Host              string     `json:",omitempty"`
	CACert            string     `json:",omitempty"`
	ServiceAccountJWT acl.Secret `json:",omitempty"`
	// A token must be meant for one of the Audiences or, if there are none, for the API server.
	Audiences []string `json:",omitempty"`
}

// Attributes are what binding rules know of a service account, under serviceaccount.
var Attributes = []string{"namespace", "name", "uid"}

// ParseConfig reads and checks a configuration.
func ParseConfig(text []byte) (*Config, error) {
	c := new(Config)
	in := json.NewDecoder(bytes.NewReader(text))
	in.DisallowUnknownFields()
	if len(text) > 0 {
		if err := in.Decode(c); err != nil {
			return nil, err
		}
	}
	switch {
	case c.Host == "" && c.CACert == "" && c.ServiceAccountJWT == "":
		return c, nil
	case c.ServiceAccountJWT == acl.Hidden:
		return nil, errors.New("ServiceAccountJWT is the placeholder for a hidden secret")
	case c.Host == "" || c.ServiceAccountJWT == "": // the server's own token goes to no address that a caller names
		return nil, errors.New("set both Host and ServiceAccountJWT or, for a server in a pod, neither they nor CACert")
	}
	_, err := c.Open()
	return c, err
}

// url returns Host, which as in Consul may be a host, a host and port, or a URL.
func (c *Config) url() string {
	if strings.Contains(c.Host, "://") {
		return c.Host
	}
	return "https://" + c.Host
}

func init() {
	store.NewFeature(store.Level2, "a Host without https://", func(c Config) bool { return c.Host != "" && c.url() != c.Host })
}

// A Cluster is the Kubernetes cluster of one auth method.
type Cluster struct {
	client    *kubeapi.Client
	audiences []string

	// Warned lets a caller report ErrAccountHidden once for each auth method.
	Warned sync.Once
}

// Open returns a client for the cluster. It makes no connection yet.
func (c *Config) Open() (_ *Cluster, err error) {
	k := &Cluster{audiences: c.Audiences}
	if c.Host == "" {
		k.client, err = kubeapi.InCluster()
	} else {
		k.client, err = kubeapi.New(c.url(), []byte(c.CACert), func() (string, error) { return c.ServiceAccountJWT.Reveal(), nil })
	}
	return k, err
}

// ErrNoReview means that Kubernetes did not say whether the token is valid.
var ErrNoReview = errors.New("the token could not be reviewed")

// Review returns the attributes of the service account that a token proves, and its pod, if it has one.
func (k *Cluster) Review(ctx context.Context, token acl.Secret) (account map[string]string, _ identity.Pod, _ error) {
	if token == "" {
		return nil, identity.Pod{}, errors.New("it is empty")
	}
	var review struct {
		Status struct {
			Authenticated bool
			Error         string
			Audiences     []string
			User          struct {
				Username, UID string
				Extra         map[string][]string
			}
		}
	}
	type spec struct {
		Token     string   `json:"token"`
		Audiences []string `json:"audiences,omitempty"`
	}
	if err := k.client.Create(ctx, "/apis/authentication.k8s.io/v1/tokenreviews", map[string]spec{"spec": {token.Reveal(), k.audiences}}, &review); err != nil {
		return nil, identity.Pod{}, fmt.Errorf("%w: %w", ErrNoReview, err)
	}
	status := review.Status
	name := strings.Split(status.User.Username, ":")
	switch {
	case !status.Authenticated:
		return nil, identity.Pod{}, fmt.Errorf("it is not valid in Kubernetes (%.300s)", strings.ReplaceAll(status.Error, token.Reveal(), acl.Hidden))
	case k.audiences != nil && !slices.ContainsFunc(status.Audiences, func(a string) bool { return slices.Contains(k.audiences, a) }):
		return nil, identity.Pod{}, fmt.Errorf("it is not meant for any of the audiences %q", k.audiences)
	case len(name) != 4 || name[0] != "system" || name[1] != "serviceaccount":
		return nil, identity.Pod{}, errors.New("it is not a service account's")
	}
	pod := identity.Pod{Namespace: name[2]}
	names := status.User.Extra["authentication.kubernetes.io/pod-name"]
	uids := status.User.Extra["authentication.kubernetes.io/pod-uid"]
	if len(names) == 1 && len(uids) == 1 {
		pod = identity.Pod{Namespace: name[2], Name: names[0], UID: uids[0]}
	}
	return map[string]string{"namespace": name[2], "name": name[3], "uid": status.User.UID}, pod, nil
}

// NameAnnotation gives a service account another name in binding rules, as in Consul.
const NameAnnotation = "consul.hashicorp.com/service-name"

// ErrAccountHidden means that Kubernetes does not let the auth method read a service account.
var ErrAccountHidden = errors.New("the auth method's service account may not get serviceaccounts")

// NameOf returns the name that binding rules see of a service account. With ErrAccountHidden it is the account's own.
func (k *Cluster) NameOf(ctx context.Context, namespace, account string) (string, error) {
	var found struct {
		Metadata struct{ Annotations map[string]string }
	}
	err := k.client.Get(ctx, "/api/v1/namespaces/"+url.PathEscape(namespace)+"/serviceaccounts/"+url.PathEscape(account), &found)
	switch {
	case kubeapi.Code(err) == http.StatusForbidden:
		return account, ErrAccountHidden
	case kubeapi.Code(err) == http.StatusNotFound:
		return "", errors.New("its service account is gone")
	case err != nil:
		return "", fmt.Errorf("%w: read its service account: %w", ErrNoReview, err)
	}
	return cmp.Or(found.Metadata.Annotations[NameAnnotation], account), nil
}

// running selects the pods that may still have a process.
const running = "status.phase!=Succeeded,status.phase!=Failed"

// A ListedPod is a pod in a list.
type ListedPod struct {
	Meta struct{ UID, ResourceVersion string } `json:"metadata"`
}

// Metadata implements kubeapi.Object.
func (l ListedPod) Metadata() kubeapi.Meta {
	return kubeapi.Meta{UID: l.Meta.UID, ResourceVersion: l.Meta.ResourceVersion}
}

// Pods returns a mirror of the pods that have not ended. It may lag, so confirm an absence with Ended.
func (k *Cluster) Pods(changed func(), failed func(error)) *kubeapi.Mirror[ListedPod] {
	return &kubeapi.Mirror[ListedPod]{Client: k.client, Path: "/api/v1/pods?fieldSelector=" + url.QueryEscape(running), Changed: changed, Failed: failed}
}

// Ended reports whether a pod has certainly finished, or is gone.
func (k *Cluster) Ended(ctx context.Context, pod identity.Pod) (bool, error) {
	var list struct {
		Kind  string
		Items []ListedPod
	}
	path := "/api/v1/namespaces/" + url.PathEscape(pod.Namespace) + "/pods?fieldSelector=" + url.QueryEscape(running+",metadata.name="+pod.Name)
	err := k.client.Get(ctx, path, &list)
	return err == nil && list.Kind == "PodList" && !slices.ContainsFunc(list.Items, func(l ListedPod) bool { return l.Meta.UID == pod.UID }), err
}
