package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/api/route"
	"muster/internal/nomad/client/vault"
	"muster/internal/nomad/jobspec"
)

// The limits of one plan's trial logins.
const (
	maxVaultLogins = 16
	maxVaultPaths  = 64 // of one task
	vaultTrialTime = 5 * time.Second
)

// VaultTrial lets a plan log in to Vault as each task would.
type VaultTrial struct {
	Settings vault.Settings
	Identity func(*route.Request, *api.Job, *api.TaskGroup, *api.Task) (vault.Identity, error)
}

// A vaultRead is a call in a template, or a secret block, that asks Vault.
type vaultRead struct {
	what    string
	request vault.Request // zero unless the job gives its path literally
}

// vaultWarnings names the logins and paths that Vault would refuse, and the templates that lack a vault block.
func (svc *Service) vaultWarnings(r *route.Request, spec *api.Job, calls map[*api.Task][]jobspec.TemplateCall) (warnings []string) {
	ctx, cancel := context.WithTimeout(r.Context(), vaultTrialTime)
	defer cancel()
	logins := 0
	var unchecked error
	for _, group := range spec.TaskGroups {
		for _, task := range group.Tasks {
			reads := vaultReadsOf(task, calls[task])
			var found []string
			switch {
			case task.Vault == nil:
				for _, read := range reads {
					found = append(found, read.what+" reads from Vault, and would fail: add a vault block to the task")
				}
			case unchecked != nil:
			case logins == maxVaultLogins:
				unchecked = fmt.Errorf("only the first %d tasks are tried", maxVaultLogins)
			default:
				logins++
				found, unchecked = svc.tryVault(ctx, r, spec, group, task, reads)
			}
			for _, text := range found[:min(len(found), maxNamed-len(warnings))] {
				warnings = append(warnings, fmt.Sprintf("group %q, task %q: %s", *group.Name, task.Name, strings.ReplaceAll(text, "\n", "\n  ")))
			}
		}
	}
	if unchecked != nil {
		warnings = append(warnings, fmt.Sprintf("not checked: whether Vault would admit the tasks and allow their paths: %v", unchecked))
	}
	return warnings
}

// tryVault returns what Vault would refuse a task. Its error says why that could not be found out.
func (svc *Service) tryVault(ctx context.Context, r *route.Request, spec *api.Job, group *api.TaskGroup, task *api.Task, reads []vaultRead) (refused []string, _ error) {
	if !maySubmit(r, spec) {
		return nil, errors.New("a trial login takes submit-job")
	}
	if !svc.Vault.Settings.Enabled {
		return nil, errors.New("that takes vault.enabled and vault.address on the servers")
	}
	client, err := vault.New(svc.Vault.Settings) // not at start-up, since a server may share its configuration without having the certificates
	if err != nil {
		return nil, err
	}
	defer client.Close()
	id, err := svc.Vault.Identity(r, spec, group, task)
	if err != nil {
		return nil, err
	}
	reads = slices.DeleteFunc(reads, func(read vaultRead) bool { return read.request.Path == "" })
	var requests []vault.Request
	for _, read := range reads[:min(len(reads), maxVaultPaths)] {
		requests = append(requests, read.request)
	}
	refusals, err := client.Try(ctx, task.Vault.Role, *task.Vault.Namespace, id, requests)
	if vault.ProblemOf(err) == vault.Invalid {
		return []string{fmt.Sprintf("Vault refused a trial login from the server: %v", err)}, nil
	}
	for i, refusal := range refusals {
		if refusal != nil {
			refused = append(refused, fmt.Sprintf("%s would be refused: %v", reads[i].what, refusal))
		}
	}
	if err == nil && len(reads) > maxVaultPaths {
		err = fmt.Errorf("only the first %d paths of a task are tried", maxVaultPaths)
	}
	return refused, err
}

var vaultFunctions = map[string]vault.Kind{"secret": vault.Read, "secrets": vault.List, "pkiCert": vault.Certificate}

func vaultReadsOf(task *api.Task, calls []jobspec.TemplateCall) (reads []vaultRead) {
	add := func(what string, kind vault.Kind, path string) {
		request, _ := vault.NewRequest(kind, path) // the task reports a path that is none
		reads = append(reads, vaultRead{what, request})
	}
	for _, call := range calls {
		kind, asksVault := vaultFunctions[call.Function]
		if !asksVault {
			continue
		}
		if kind == vault.Read && call.HasMore {
			kind = vault.Write
		}
		written := strings.TrimSuffix(fmt.Sprintf("%s %.200q", call.Function, call.Argument), ` ""`)
		add(fmt.Sprintf("%s in the template for %.200q", written, call.Destination), kind, call.Argument)
	}
	for _, block := range task.Secrets {
		if block.Provider == jobspec.VaultSecrets && !strings.Contains(block.Path, "${") {
			add(fmt.Sprintf("the secret %q", block.Name), vault.Read, block.Path)
		}
	}
	return reads
}
