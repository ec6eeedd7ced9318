package setup

import (
	"cmp"
	"context"
	"encoding/json"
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

// A tokenStatus is what the servers say of a token's secret.
type tokenStatus int

const (
	notBootstrapped tokenStatus = iota // The servers' ACLs have not been bootstrapped.
	notManagement                      // The token is unknown, or cannot manage ACLs.
	isManagement
)

// initialConfig is a file of the servers' configuration. Their first leader makes its token before it serves
// anything, so nobody else can bootstrap. A cluster that is bootstrapped already ignores it.
type initialConfig struct {
	ACL struct {
		IfNew  bool `json:"initial_management_if_new"`
		Tokens struct {
			Initial string `json:"initial_management,omitempty"`
		} `json:"tokens"`
	} `json:"acl"`
}

// chooseInitialToken writes the Secret that the servers wait for. It follows the management token's Secret,
// and while that is empty it keeps its token or gets a new one.
func (p *pass) chooseInitialToken(ctx context.Context) error {
	// This is read first, so that the write fails if another run has acted on a later token.
	s, err := p.load(ctx, p.Name+"-initial-acl-token")
	if err != nil {
		return err
	}
	given, err := p.load(ctx, p.BootstrapToken.Name)
	if err != nil {
		return err
	}
	var config initialConfig
	readable := json.Unmarshal(s.Data[configKey], &config) == nil
	stored := config.ACL.Tokens.Initial
	p.initialToken = stored
	switch held := given.text(p.BootstrapToken.Key); {
	case uuidSyntax.MatchString(held):
		p.initialToken = held
	case held == "" && stored == "":
		p.initialToken = uuid.NewString()
	}
	if readable && p.initialToken == stored {
		return nil
	}
	config.ACL.IfNew = true
	config.ACL.Tokens.Initial = p.initialToken
	text, err := json.Marshal(config)
	if err != nil {
		return err
	}
	return p.store(ctx, &s, "the servers' initial token", map[string][]byte{configKey: text})
}

// bootstrap leaves a management token in the Secret. It writes only one that the servers accept.
func (p *pass) bootstrap(ctx context.Context) error {
	ref := p.BootstrapToken
	s, err := p.load(ctx, ref.Name)
	if err != nil {
		return err
	}
	held := s.text(ref.Key)
	token := cmp.Or(held, p.initialToken)
	status, err := p.checkToken(ctx, token)
	switch {
	case err != nil:
		return fmt.Errorf("try the management token: %w", err)
	case status == notManagement:
		return p.lostTokenError(ctx, s)
	case status == notBootstrapped && !uuidSyntax.MatchString(token):
		return permanent("BootstrapTokenInvalid", "the key %q of Secret %s must hold a UUID. Correct it, or remove it to have one made.", ref.Key, ref.Name)
	case status == notBootstrapped:
		return fmt.Errorf("the servers' leader started without the management token. Unless they are being replaced, restart them:\n"+
			"  kubectl -n %s rollout restart statefulset/%s-server", p.Namespace, p.Name)
	}
	p.token = token
	if held != "" {
		return nil
	}
	return p.store(ctx, &s, "the management token", map[string][]byte{ref.Key: []byte(token)})
}

func (p *pass) checkToken(ctx context.Context, token string) (tokenStatus, error) {
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		token = uuid.NewString() // No header can carry such a token, so ask about another that is just as unknown.
	}
	query := p.read(ctx)
	query.Token = token
	// Only acl:write is shown a token's secret.
	anonymous, _, err := p.servers.ACL().TokenRead(anonymousAccessor, query)
	refusal, _ := errors.AsType[api.StatusError](err)
	switch {
	case err == nil && anonymous.SecretID == "anonymous":
		return isManagement, nil
	case strings.Contains(refusal.Body, "must be bootstrapped"):
		return notBootstrapped, nil
	case refusal.Code == http.StatusForbidden:
		return notManagement, nil
	}
	return notManagement, err
}

const anonymousAccessor = "00000000-0000-0000-0000-000000000002"

// lostTokenError returns the error for a bootstrapped cluster whose management token is not in the Secret s. It explains how to make a
// new one.
func (p *pass) lostTokenError(ctx context.Context, s secret) error {
	ref := p.BootstrapToken
	now, err := p.load(ctx, ref.Name)
	if err != nil {
		return err
	}
	if now.Metadata.ResourceVersion != s.Metadata.ResourceVersion {
		return fmt.Errorf("another run has written Secret %s", ref.Name)
	}
	reason := "BootstrapTokenRefused"
	problem := "does not hold a management token of this cluster"
	if s.text(ref.Key) == "" {
		reason = "BootstrapTokenMissing"
		problem = "is missing or empty"
	}
	return permanent(reason, `the cluster's ACLs are already bootstrapped, but the key %[3]q of Secret %[2]s %[4]s. It was left as it is.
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
