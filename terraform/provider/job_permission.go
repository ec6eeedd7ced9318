package provider

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"muster/internal/acl"
	"muster/internal/nomad/jobspec"
)

// This file says what the plan checks of a job.

// toBeSubmitted reports whether the apply will submit a job whose file and variables are known.
func (m *job) toBeSubmitted() bool { return isUnknown(m.ModifyIndex) && !isUnknown(m.ID) }

func (m *job) toWrite(old *job) []demand {
	if !m.toBeSubmitted() {
		return nil
	}
	demands := []demand{m.submitting("register-job")}
	spec, _, _ := m.prepare() // complete has found its ID
	for _, group := range spec.TaskGroups {
		for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
			demands = append(demands, m.toMount(group.Volumes[name])...)
		}
		if slices.ContainsFunc(group.Tasks, func(task *nomad.Task) bool { return task.CSIPluginConfig != nil }) {
			demands = append(demands, all(acl.CSIRegisterPlugin.On(m.Namespace))...)
		}
	}
	if m.renames(old) {
		demands = append(demands, old.toRemove()...)
	}
	return demands
}

func (m *job) toMount(volume *nomad.VolumeRequest) []demand {
	switch {
	case volume.Type == jobspec.CSIVolume:
		return all(acl.CSIMountVolume.On(m.Namespace), acl.PluginRead.Need())
	case volume.ReadOnly:
		return []demand{{acl.MountReadOnly.On(volume.Source), acl.MountReadWrite.On(volume.Source)}}
	}
	return all(acl.MountReadWrite.On(volume.Source))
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

// checkChange has the servers validate the job against their limits, against the job that it replaces,
// and against the token's rights to its Consul services, which a binding rule may stand in for.
func (m *job) checkChange(s site, _ *job) error {
	if !m.toBeSubmitted() {
		return nil
	}
	spec, _, _ := m.prepare() // complete has found its ID
	submitted, _ := m.parse()
	var reply nomad.JobValidateResponse
	if err := s.put("/v1/validate/job", nomad.JobValidateRequest{Job: submitted}, &reply); err != nil {
		return err
	}
	const lacksRights = "* this token could not submit the job"
	if at := strings.Index(reply.Warnings, lacksRights); at >= 0 {
		return refusal{reply.Warnings[at:]}
	}
	// The same apply may yet create the namespace or the node pool, or change what the namespace allows.
	mayChange := strings.Contains(reply.Error, fmt.Sprintf("namespace %q", m.Namespace)) ||
		strings.Contains(reply.Error, fmt.Sprintf("nonexistent node pool %q", *spec.NodePool))
	if reply.Error == "" || mayChange {
		return nil
	}
	return errors.New(reply.Error)
}
