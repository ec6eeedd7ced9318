package login

import (
	"context"

	"github.com/google/uuid"

	"muster/internal/auth/identity"
	"muster/internal/auth/login/jwtauth"
	"muster/internal/store"
)

// The auth method that a scheduler's clients log in to by default, and the audience that it expects.
const (
	WorkloadMethod   = "nomad-workloads"
	WorkloadAudience = "consul.io"

	// TaskPolicy is what that method grants to tasks.
	TaskPolicy = "nomad-tasks"
)

// workloadDefaults are the auth method, binding rules and policy that are created once for workloads.
// The operator may change or delete them, and deleted ones are not created again.
type workloadDefaults struct {
	Method   Method
	Bindings []BindingRule
	Policy   identity.Policy
	// Secondary leaves the policy to the primary datacenter.
	Secondary bool `cbor:",omitempty"`
}

// createWorkloadDefaults reports whether it added anything. It adds nothing if the auth method's name or the policy's is taken.
var createWorkloadDefaults = store.NewCommand("acl-welcome-workloads", func(tx *store.Tx, w workloadDefaults) (bool, error) {
	if identity.HasWorkloadDefaults(tx.Snapshot) {
		return false, nil
	}
	identity.MarkWorkloadDefaults(tx)
	if methods.Get(tx.Snapshot, w.Method.Name) != nil || !w.Secondary && identity.ConsulPolicy(tx.Snapshot, identity.Link{Name: w.Policy.Name}) != nil {
		return false, nil
	}
	w.Method.Stamp = w.Method.Next(tx)
	w.Policy.Stamp = w.Policy.Next(tx)
	methods.Put(tx, &w.Method)
	if !w.Secondary {
		identity.Policies.Put(tx, &w.Policy)
	}
	for _, b := range w.Bindings {
		b.Stamp = b.Next(tx)
		bindingRules.Put(tx, &b)
	}
	return true, nil
})

func (s *Service) createDefaults(ctx context.Context) error {
	if !s.LimitsJobs() || identity.HasWorkloadDefaults(s.state()) {
		return nil
	}
	claims := map[string]string{}
	for _, name := range []string{"nomad_namespace", "nomad_job_id", "nomad_task", "nomad_service"} {
		claims[name] = name
	}
	added, err := createWorkloadDefaults.Run(ctx, s.config.Server, workloadDefaults{
		Secondary: s.config.Secondary,
		Method: Method{
			Name: WorkloadMethod, Type: "jwt", Description: "Gives tokens to the services and tasks of this cluster's jobs",
			Config: jwtauth.Config{SchedulerKeys: true, BoundAudiences: []string{WorkloadAudience}, ClaimMappings: claims},
		},
		Bindings: []BindingRule{{
			ID: uuid.NewString(), AuthMethod: WorkloadMethod, Description: "A job's service may register under its name",
			Selector: `"nomad_service" in value`, BindType: "service", BindName: "${value.nomad_service}",
		}, {
			ID: uuid.NewString(), AuthMethod: WorkloadMethod, Description: "What a job's tasks and their templates may read",
			Selector: `"nomad_service" not in value`, BindType: "policy", BindName: TaskPolicy,
		}},
		Policy: identity.Policy{
			API: identity.Consul, ID: uuid.NewString(), Name: TaskPolicy, Description: "What a job's tasks and their templates may read",
			Rules: "key_prefix \"\" { policy = \"read\" }\nnode_prefix \"\" { policy = \"read\" }\nservice_prefix \"\" { policy = \"read\" }\n",
		},
	})
	if added {
		s.config.Logger.Info("jobs can now log in, and get what both the built-in rules and their submitters' policies allow",
			"auth_method", WorkloadMethod, "policy", TaskPolicy)
	}
	return err
}

// isBuiltin reports whether createWorkloadDefaults made the rule, whatever has been edited in it since.
// No other command makes a method and a rule together, so only such a rule has its method's CreateIndex.
func (b *BindingRule) isBuiltin(m *Method) bool { return b.CreateIndex == m.CreateIndex }
