package setup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/hashicorp/consul/api"
)

const dataDir = "/var/lib/muster" // in the servers' pods

var uuidSyntax = regexp.MustCompile(`^[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// A standing is what the servers make of a secret.
type standing int

const (
	fresh     standing = iota // they have not been bootstrapped
	powerless                 // it is unknown, or cannot manage ACLs
	manages
)

// bootstrap leaves a management token in the Secret. The Secret is written first, so that no token
// exists which is not in it; and only for a fresh cluster, so that it never holds a made-up one.
func (p *pass) bootstrap(ctx context.Context) error {
	ref := p.BootstrapToken
	s, err := p.load(ctx, ref.Name)
	if err != nil {
		return err
	}
	held := s.text(ref.Key)
	token := held
	if token == "" {
		token = uuid.NewString()
	}
	switch standing, err := p.standing(ctx, token); {
	case err != nil:
		return fmt.Errorf("try the management token: %w", err)
	case standing == manages:
		p.token = token
		return nil
	case standing == powerless:
		return p.lost(ctx, s)
	case !uuidSyntax.MatchString(token):
		return stuck("BootstrapTokenInvalid", "the key %q of Secret %s must hold a UUID. Correct it, or remove it to have one made.", ref.Key, ref.Name)
	case held == "":
		if err := p.store(ctx, &s, "a new management token", map[string][]byte{ref.Key: []byte(token)}); err != nil {
			return err
		}
	}
	// This call takes no context, but the client's own time limit holds.
	if _, _, err := p.servers.ACL().BootstrapWithToken(token); err != nil {
		return fmt.Errorf("bootstrap ACLs: %w", err)
	}
	p.report.Printf("Bootstrapped ACLs with the token in Secret %s\n", ref.Name)
	p.token = token
	return nil
}

func (p *pass) standing(ctx context.Context, token string) (standing, error) {
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		token = uuid.NewString() // no header can carry it, and it is as unknown as this one
	}
	query := p.read(ctx)
	query.Token = token
	// Only acl:write is shown a token's secret.
	anonymous, _, err := p.servers.ACL().TokenRead(anonymousAccessor, query)
	refusal, _ := errors.AsType[api.StatusError](err)
	switch {
	case err == nil && anonymous.SecretID == "anonymous":
		return manages, nil
	case strings.Contains(refusal.Body, "must be bootstrapped"):
		return fresh, nil
	case refusal.Code == http.StatusForbidden:
		return powerless, nil
	}
	return powerless, err
}

const anonymousAccessor = "00000000-0000-0000-0000-000000000002"

// lost explains the way back into a bootstrapped cluster for which s is no use.
func (p *pass) lost(ctx context.Context, s secret) error {
	ref := p.BootstrapToken
	if now, err := p.load(ctx, ref.Name); err != nil {
		return err
	} else if now.Metadata.ResourceVersion != s.Metadata.ResourceVersion {
		return fmt.Errorf("another run has written Secret %s", ref.Name)
	}
	reason, problem := "BootstrapTokenRefused", "does not hold a management token of this cluster"
	if s.text(ref.Key) == "" {
		reason, problem = "BootstrapTokenMissing", "is missing or empty"
	}
	return stuck(reason, `the cluster's ACLs are already bootstrapped, but the key %[3]q of Secret %[2]s %[4]s. It was left as it is.
If you have no management token, make one on the leader:
  kubectl -n %[1]s exec %[5]s -- muster acl recover -data-dir=%[6]s
Store its SecretID, by pasting it into this and pressing Enter:
  head -n1 | tr -d '[:space:]' | kubectl -n %[1]s create secret generic %[2]s --from-file=%[3]s=/dev/stdin --dry-run=client -o yaml | kubectl apply --server-side --force-conflicts -f -
The next run then finishes the install. To start one now:
  kubectl -n %[1]s create job %[7]s-init-%[8]s --from=cronjob/%[7]s-init`,
		p.Namespace, ref.Name, ref.Key, problem, p.leaderPod(ctx), dataDir, p.Name, uuid.NewString()[:5])
}

// leaderPod finds the leader by the pods' DNS names, which takes no permission.
func (p *pass) leaderPod(ctx context.Context) string {
	address, _, _ := net.SplitHostPort(p.leader)
	if service, err := url.Parse(p.ServerURL); err == nil {
		for i := range p.Replicas {
			pod := fmt.Sprintf("%s-server-%d", p.Name, i)
			if found, _ := net.DefaultResolver.LookupHost(ctx, pod+"."+service.Hostname()); slices.Contains(found, address) {
				return pod
			}
		}
	}
	return fmt.Sprintf("$(kubectl -n %s get pod -o name --field-selector status.podIP=%s)", p.Namespace, address)
}
