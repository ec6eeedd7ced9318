package inject

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"muster/internal/lib/kubeapi"
	"muster/internal/lib/tlsconf"
	"muster/internal/lib/wait"
)

const (
	certificateLife = 365 * 24 * time.Hour
	renewalMargin   = certificateLife / 3
	// checkInterval is how soon an emptied caBundle is put back, and how long the API server has to learn of a new one.
	checkInterval = 2 * time.Second
)

// A Certificate is the webhook's certificate, which its replicas share through a Secret. The chart makes that Secret
// empty, so the injector needs no right to create any, and no render of the chart changes it.
type Certificate struct {
	Kube              *kubeapi.Client
	Namespace, Secret string
	Webhook           string // the name of the MutatingWebhookConfiguration

	serving atomic.Pointer[tls.Certificate]
}

// A keySet is the Secret's data.
type keySet struct {
	Cert   []byte `json:"tls.crt"`
	Key    []byte `json:"tls.key"`
	Bundle []byte `json:"ca.crt"` // Cert's authority, then the one before it, which other replicas may still serve under
}

type secret struct {
	Meta kubeapi.Meta `json:"metadata"`
	Data keySet       `json:"data"`
}

type webhookConfiguration struct {
	Meta     kubeapi.Meta `json:"metadata"`
	Webhooks []webhook    `json:"webhooks"`
}

type webhook struct {
	Name   string `json:"name"`
	Client struct {
		URL      string                            `json:"url,omitempty"`
		Service  *struct{ Name, Namespace string } `json:"service,omitempty"`
		CABundle []byte                            `json:"caBundle"`
	} `json:"clientConfig"`
}

// host returns the name that the API server expects in the certificate.
func (w webhook) host() string {
	if s := w.Client.Service; s != nil {
		return s.Name + "." + s.Namespace + ".svc"
	}
	at, _ := url.Parse(w.Client.URL) // the API server has checked it
	return cmp.Or(at, &url.URL{}).Hostname()
}

// maintain renews and publishes the certificate until ctx ends, and calls ready whenever there is one to serve.
func (c *Certificate) maintain(ctx context.Context, log hclog.Logger, ready func()) {
	var published *tls.Certificate
	for {
		pause := checkInterval
		pair, err := c.reconcile(ctx, log)
		switch {
		case kubeapi.Code(err) == http.StatusConflict: // another replica was first
			pause /= 10
		case err != nil && ctx.Err() == nil:
			log.Warn("cannot check the webhook's certificate, and will keep trying", "error", err)
		case err == nil:
			if c.serving.Load() == nil || published.Leaf.Equal(pair.Leaf) {
				c.serving.Store(pair)
				ready()
			}
			published = pair
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// reconcile returns a certificate that is in the Secret, and whose authority is in the caBundle. Both writes are conditional,
// and the configuration is read first, so a slow replica cannot put back a bundle that another has replaced.
func (c *Certificate) reconcile(ctx context.Context, log hclog.Logger) (*tls.Certificate, error) {
	configPath := "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/" + c.Webhook
	secretPath := "/api/v1/namespaces/" + c.Namespace + "/secrets/" + c.Secret
	var config webhookConfiguration
	var stored secret
	err := c.Kube.Get(ctx, configPath, &config)
	if err == nil {
		err = c.Kube.Get(ctx, secretPath, &stored)
	}
	if kubeapi.Code(err) == http.StatusNotFound {
		return nil, fmt.Errorf("%w; `helm upgrade` or applying the chart again puts it back", err)
	}
	if err != nil {
		return nil, err
	}
	if len(config.Webhooks) != 1 {
		return nil, fmt.Errorf("the configuration %q has %d webhooks, and the chart's has one", c.Webhook, len(config.Webhooks))
	}
	hook, keys := config.Webhooks[0], stored.Data
	pair, unfit := keys.pair(hook.host(), time.Now().Add(renewalMargin))
	if unfit != nil {
		var err error
		if keys, err = keys.renew(hook.host(), time.Now().Add(certificateLife)); err != nil {
			return nil, err
		}
		renewed := secret{Meta: kubeapi.Meta{ResourceVersion: stored.Meta.ResourceVersion}, Data: keys}
		if err := c.Kube.Patch(ctx, secretPath, renewed, nil); err != nil {
			return nil, err
		}
		log.Info("made a certificate for the webhook", "host", hook.host(), "because", unfit)
		if pair, err = keys.pair(hook.host(), time.Now()); err != nil {
			return nil, err
		}
	}
	if bytes.Equal(hook.Client.CABundle, keys.Bundle) {
		return pair, nil
	}
	change := webhook{Name: hook.Name}
	change.Client.CABundle = keys.Bundle
	updated := webhookConfiguration{Meta: kubeapi.Meta{ResourceVersion: config.Meta.ResourceVersion}, Webhooks: []webhook{change}}
	return pair, c.Kube.Patch(ctx, configPath, updated, nil)
}

// pair returns the certificate, if whoever trusts the bundle will take it for host at that time.
func (k keySet) pair(host string, at time.Time) (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair(k.Cert, k.Key)
	if err != nil {
		return nil, fmt.Errorf("the Secret holds none: %w", err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(k.Bundle)
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: host, CurrentTime: at})
	return &pair, err
}

// renew makes a certificate under a new authority, whose key signs nothing else and is not kept.
func (k keySet) renew(host string, until time.Time) (keySet, error) {
	ca, err := tlsconf.NewCA(until, nil)
	if err != nil {
		return k, err
	}
	signer, err := tls.X509KeyPair(ca.Cert, ca.Key)
	if err != nil {
		return k, err
	}
	request := tlsconf.Request{Names: []string{host}, Until: until}
	if ip := net.ParseIP(host); ip != nil {
		request.Names = []string{"localhost"}
		request.IPs = []net.IP{ip}
	}
	issued, err := tlsconf.Issue(&signer, request)
	var previous []byte
	if block, _ := pem.Decode(k.Bundle); block != nil {
		previous = pem.EncodeToMemory(block)
	}
	return keySet{issued.Cert, issued.Key, slices.Concat(ca.Cert, previous)}, err
}
