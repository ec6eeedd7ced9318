package provider

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema/booldefault"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"muster/internal/acl"
)

type job struct {
	jobFile
	Deregister bool `tfsdk:"deregister_on_destroy"`
	Purge      bool `tfsdk:"purge_on_destroy"`

	ID          string `tfsdk:"id"`
	Namespace   string `tfsdk:"namespace"`
	Name        string `tfsdk:"name"`
	Type        string `tfsdk:"type"`
	ModifyIndex string `tfsdk:"modify_index"` // while it is unknown, the job is to be submitted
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
		"jobspec": requiredName, "purge_on_destroy": optionalSwitch,
		"deregister_on_destroy": schema.BoolAttribute{Optional: true, Computed: true, Default: booldefault.StaticBool(true)},
		"id":                    derivedText, "namespace": derivedText, "name": derivedText, "type": derivedText, "modify_index": derivedText,
	},
	blocks:    blocks{"hcl2": atMostOne(attributes{"vars": schema.MapAttribute{Optional: true, Sensitive: true, ElementType: types.StringType}})},
	scheduler: true,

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
		m.ID, m.Namespace = cutLast(id, "@")
		m.Namespace = cmp.Or(m.Namespace, nomad.DefaultNamespace)
		m.Deregister = true
		return nil
	},
	read:   (*job).read,
	write:  (*job).write,
	remove: (*job).remove,
}

func (m *job) target(suffix string) string {
	return "/v1/job/" + url.PathEscape(m.ID) + suffix + "?namespace=" + url.QueryEscape(m.Namespace)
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
	if old == nil || strings.HasPrefix(old.Source, drifted) {
		return
	}
	sameVars := maps.Equal(m.vars(), old.vars())
	if sameVars && m.Source == old.Source || old.describes(spec) {
		m.ModifyIndex = old.ModifyIndex
		if sameVars {
			m.Source = old.Source
		}
	}
}

func (m *job) renames(old *job) bool {
	return old != nil && !isUnknown(m.ID) && (m.ID != old.ID || m.Namespace != old.Namespace)
}

func (m *job) toWrite(old *job) []demand {
	if !isUnknown(m.ModifyIndex) || isUnknown(m.ID) {
		return nil
	}
	demands := []demand{m.submitting("register-job")}
	spec, _, _ := m.prepare() // complete has found its ID
	for _, group := range spec.TaskGroups {
		for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
			volume := group.Volumes[name]
			mount := demand{acl.MountReadWrite.On(volume.Source)}
			if volume.ReadOnly {
				mount = append(demand{acl.MountReadOnly.On(volume.Source)}, mount...)
			}
			demands = append(demands, mount)
		}
	}
	if m.renames(old) {
		demands = append(demands, old.toRemove()...)
	}
	return demands
}

// submitting returns a demand that submit-job meets, and so does each of the narrower capabilities.
func (m *job) submitting(narrower ...acl.Access) demand {
	d := demand{acl.SubmitJob.On(m.Namespace)}
	for _, access := range narrower {
		d = append(d, acl.NomadNamespace.To(access).On(m.Namespace))
	}
	return d
}

func (m *job) toRemove() []demand {
	switch {
	case !m.Deregister:
		return nil
	case m.Purge:
		return []demand{m.submitting("purge-job")}
	}
	return []demand{m.submitting("deregister-job", "purge-job"), {acl.ReadJob.On(m.Namespace)}}
}

// checkChange has the servers validate the job against their limits, and against the job that it replaces.
func (m *job) checkChange(s site, _ *job) error {
	if !isUnknown(m.ModifyIndex) || isUnknown(m.ID) {
		return nil
	}
	var reply nomad.JobValidateResponse
	spec, err := m.parse()
	if err == nil {
		err = s.put("/v1/validate/job", nomad.JobValidateRequest{Job: spec}, &reply)
	}
	// The same apply may yet create the namespace, or change what it allows.
	if err != nil || reply.Error == "" || strings.Contains(reply.Error, fmt.Sprintf("namespace %q", m.Namespace)) {
		return err
	}
	return errors.New(reply.Error)
}

func (m *job) read(s site) error {
	var stored nomad.Job
	if err := s.get(m.target(""), &stored); err != nil {
		return err
	}
	index := strconv.FormatUint(*stored.JobModifyIndex, 10)
	touched := index != m.ModifyIndex || strings.HasPrefix(m.Source, drifted)
	m.Name = *stored.Name
	m.Type = *stored.Type
	m.ModifyIndex = index
	m.Source = strings.TrimPrefix(m.Source, drifted)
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

// write starts a renamed job before it stops the old one.
func (m *job) write(s site, old *job) error {
	if !isUnknown(m.ModifyIndex) {
		return nil
	}
	var result nomad.JobRegisterResponse
	spec, err := m.parse()
	if err == nil {
		err = s.put("/v1/jobs", nomad.JobRegisterRequest{Job: spec, Submission: m.submission()}, &result)
	}
	m.ModifyIndex = strconv.FormatUint(result.JobModifyIndex, 10)
	if err != nil || !m.renames(old) {
		return err
	}
	return old.remove(s)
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
