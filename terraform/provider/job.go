package provider

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/booldefault"

	"muster/internal/acl"
)

type job struct {
	jobFile
	Deregister bool       `tfsdk:"deregister_on_destroy"`
	Purge      bool       `tfsdk:"purge_on_destroy"`
	Detach     bool       `tfsdk:"detach"`
	Timeouts   []timeouts `tfsdk:"timeouts"`

	ID          string `tfsdk:"id"`
	Namespace   string `tfsdk:"namespace"`
	Name        string `tfsdk:"name"`
	Type        string `tfsdk:"type"`
	ModifyIndex string `tfsdk:"modify_index"` // while it is unknown, the job is to be submitted
	Deployment  string `tfsdk:"deployment_status"`

	configuredSource string // differs from Source only in ways that leave the job the same
}

const (
	// drifted is put before the jobspec in the state when the running job differs from it. The
	// running job is not put there, since a plan would then print its secrets.
	drifted = "# The job has been changed or stopped outside Terraform.\n"

	stopTimeout = 2 * time.Minute
	stopPoll    = 200 * time.Millisecond
)

var jobKind = kind[job]{
	name: "job",
	attributes: attributes{
		"jobspec": requiredName, "purge_on_destroy": optionalSwitch, "detach": optionalSwitch, "deployment_status": derivedText,
		"deregister_on_destroy": schema.BoolAttribute{Optional: true, Computed: true, Default: booldefault.StaticBool(true)},
		"id":                    derivedText, "namespace": derivedText, "name": derivedText, "type": derivedText, "modify_index": derivedText,
	},
	blocks: blocks{
		"hcl2":     atMostOne(attributes{"vars": optionalMap}),
		"timeouts": atMostOne(attributes{"create": optionalDuration, "update": optionalDuration}),
	},
	scheduler: true,

	keepSpelling: func(m, old *job) {
		if !strings.HasPrefix(old.Source, drifted) && sameWhateverTheVariables(old.Source, m.Source) {
			m.Source = old.Source
		}
	},
	configured: func(m, config *job) { m.configuredSource = config.Source },

	waitsFor: []string{"jobspec", "hcl2"},
	validate: func(m *job) ([]string, error) {
		_, warnings, err := m.prepare()
		return warnings, err
	},
	complete:    (*job).complete,
	checkChange: (*job).checkChange,
	toRead:      func(m *job) []demand { return all(acl.ReadJob.On(m.Namespace)) },
	toWrite:     (*job).toWrite,
	toRemove:    (*job).toRemove,

	identify: func(m *job, id string) error {
		m.ID, m.Namespace = cutNamespace(id)
		m.Deregister = true
		return nil
	},
	read:   (*job).read,
	write:  (*job).write,
	remove: (*job).remove,
}

func (m *job) target(suffix string) string {
	return "/v1/job/" + url.PathEscape(m.ID) + suffix + inNamespace(m.Namespace)
}

func (m *job) complete(_, old *job) {
	spec, _, err := m.prepare()
	if err != nil { // validate reports this error.
		return
	}
	m.ID = *spec.ID
	m.Namespace = *spec.Namespace
	m.Name = *spec.Name
	m.Type = *spec.Type
	m.ModifyIndex = unknown
	m.Deployment = unknown
	if old == nil || strings.HasPrefix(old.Source, drifted) || !m.Detach && unfinished(old.Deployment) {
		return
	}
	if maps.Equal(m.vars(), old.vars()) && m.Source == old.Source || old.describes(spec) {
		m.ModifyIndex = old.ModifyIndex
		m.Deployment = old.Deployment
	}
}

func (m *job) renames(old *job) bool {
	return old != nil && !isUnknown(m.ID) && (m.ID != old.ID || m.Namespace != old.Namespace)
}

func (m *job) read(s site) error {
	var stored nomad.Job
	if err := s.get(m.target(""), &stored); err != nil {
		return err
	}
	index := strconv.FormatUint(*stored.JobModifyIndex, 10)
	status, err := m.rollout(index).status(s)
	if err != nil {
		return err
	}
	was := m.ModifyIndex
	touched := index != was || strings.HasPrefix(m.Source, drifted)
	m.Name = *stored.Name
	m.Type = *stored.Type
	m.ModifyIndex = index
	m.Source = strings.TrimPrefix(m.Source, drifted)
	if status != noRollout || index != was { // A deployment that has been garbage collected keeps its last status.
		m.Deployment = status
	}
	if m.Source == "" {
		return m.adopt(s, &stored)
	}
	if touched && !m.describes(&stored) {
		m.Source = drifted + m.Source
	}
	return nil
}

// adopt gives an imported job the file that it came from or, failing that, its JSON.
func (m *job) adopt(s site, stored *nomad.Job) error {
	var kept nomad.JobSubmission
	if err := s.get(fmt.Sprintf("%s&version=%d", m.target("/submission"), *stored.Version), &kept); err != nil && !errors.Is(err, errGone) {
		return err
	}
	m.jobFile = jobFile{Source: kept.Source}
	if len(kept.VariableFlags) > 0 {
		m.HCL2 = []hcl2Block{{kept.VariableFlags}}
	}
	if m.describes(stored) {
		return nil
	}
	text, err := json.MarshalIndent(stored, "", "  ")
	m.jobFile = jobFile{Source: string(text)}
	return err
}

// write submits the job and waits for its deployment. It stops the old job of a renamed one only after that.
func (m *job) write(s site, old *job) error {
	if !isUnknown(m.ModifyIndex) {
		return nil
	}
	running, failed, err := m.present(s)
	if err != nil {
		return err
	}
	failed = failed || old != nil && old.Deployment == nomad.DeploymentStatusFailed
	if err := m.submit(s, failed && !m.Detach); err != nil {
		return err
	}
	rollout := m.rollout(m.ModifyIndex)
	if m.Detach {
		m.Deployment = noRollout // until the next refresh
	} else {
		m.Deployment, err = rollout.await(s, only(m.Timeouts).limit(old == nil))
	}
	switch {
	case err == nil && m.renames(old):
		return old.remove(s)
	case err == nil:
		return nil
	case m.renames(old):
		return fmt.Errorf("%w\nThe job %q has not been stopped, and is still the one in the state", err, old.ID)
	case old != nil && errors.Is(err, errSuperseded):
		// The version is no longer the job's, as after an automatic revert. The next refresh compares the job with the earlier file.
		return err
	case old == nil && running:
		// A resource whose creation fails is tainted, and the next apply would stop a job that was there before.
		return err
	}
	return afterWrite{err}
}

// present reports whether the cluster runs a job with this ID, and whether the deployment of its current version has failed.
func (m *job) present(s site) (running, failed bool, _ error) {
	var stored nomad.Job
	err := s.get(m.target(""), &stored)
	if errors.Is(err, errGone) {
		return false, false, nil
	}
	if err != nil {
		return false, false, err
	}
	status, err := m.rollout(strconv.FormatUint(*stored.JobModifyIndex, 10)).status(s)
	return !*stored.Stop, status == nomad.DeploymentStatusFailed, err
}

// submit registers the job. With again, it gets a new version, and so a new deployment, even if it is unchanged.
func (m *job) submit(s site, again bool) error {
	file := jobFile{Source: m.configuredSource, HCL2: m.HCL2}
	spec, err := file.parse()
	if err != nil {
		return err
	}
	var result nomad.JobRegisterResponse
	err = s.put("/v1/jobs?new_version="+strconv.FormatBool(again), nomad.JobRegisterRequest{Job: spec, Submission: file.submission()}, &result)
	m.ModifyIndex = strconv.FormatUint(result.JobModifyIndex, 10)
	s.warnIfSet(result.Warnings)
	return err
}

// remove waits for a stopped job to end, since its namespace cannot go before that.
func (m *job) remove(s site) error {
	if !m.Deregister {
		return nil
	}
	if err := s.delete(m.target("") + "&purge=" + strconv.FormatBool(m.Purge)); err != nil || m.Purge {
		return err
	}
	for deadline := time.Now().Add(stopTimeout); time.Now().Before(deadline); time.Sleep(stopPoll) {
		var stored struct{ Status string }
		err := s.get(m.target(""), &stored)
		if errors.Is(err, errGone) || stored.Status == "dead" {
			return nil
		}
		if err != nil {
			return err
		}
	}
	s.warn(fmt.Sprintf("job %q is stopped, but its tasks have not ended after %s", m.ID, stopTimeout))
	return nil
}
