package keys

import (
	"errors"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/google/uuid"
	"github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/api/route"
	"muster/internal/nomad/client/vault"
	"muster/internal/nomad/jobspec"
	"muster/internal/nomad/server/state"
)

// trialLife is how long the identity for a trial login lasts.
const trialLife = time.Minute

// TrialIdentity signs what a task with a vault block would log in to Vault with. It names an allocation
// that does not exist, so neither API accepts it. The caller must give it to Vault and to nobody else.
func (ring *Ring) TrialIdentity(r *route.Request, spec *api.Job, group *api.TaskGroup, task *api.Task) (vault.Identity, error) {
	for _, text := range ring.Vault.ExtraClaims {
		if strings.Contains(text, "${node.") {
			return vault.Identity{}, errors.New("the identity's extra_claims depend on the node")
		}
	}
	s, err := ring.Ready(r)
	if err != nil {
		return vault.Identity{}, err
	}
	id := identityOf(group, task.Name, jobspec.VaultIdentity)
	a := &state.Alloc{ID: uuid.NewString(), Job: state.JobRefOf(spec), Group: *group.Name}
	now := time.Now()
	c := ring.taskClaims(a, spec, task.Name, id, now)
	c.Expiry = jwt.NewNumericDate(now.Add(trialLife))
	ring.addVaultClaims(&c, id, a, spec, &state.Node{})
	signed, err := sign(Active(s), c)
	return vault.Identity{JWT: acl.Secret(signed), Audience: id.Audience, Namespace: c.Namespace, JobID: c.JobID, Task: c.Task}, err
}
