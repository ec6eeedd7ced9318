package device

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/nomad/jobspec"
)

// A gpu is one that nvidia-smi has listed since the agent started.
type gpu struct {
	smiGPU
	driverVersion string
	problem       string // why it is unhealthy
}

type smiResult struct {
	report smiReport
	err    error
}

// FindGPUs asks nvidia-smi, if the node has it. A GPU that it no longer lists stays, as unhealthy. One goroutine at a time may call it.
func (m *Manager) FindGPUs(ctx context.Context) {
	if !m.nvidia.Enabled {
		return
	}
	report, err := m.askSMI(ctx)
	if ctx.Err() != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	problem := smiProgram + " no longer lists it"
	if err != nil {
		problem = err.Error()
	}
	hasNone := errors.Is(err, exec.ErrNotFound) && len(m.gpus) == 0
	if err != nil && !hasNone && problem != m.lastProblem {
		m.logger.Warn("the node's NVIDIA GPUs cannot be used", "error", err)
	}
	m.lastProblem = problem
	for i := range m.gpus {
		m.gpus[i].problem = problem
	}
	for _, found := range report.GPUs {
		if !strings.HasPrefix(found.UUID, "GPU-") || slices.Contains(m.nvidia.IgnoredGPUIDs, found.UUID) {
			continue
		}
		latest := gpu{found, report.DriverVersion, found.fault()}
		if i := m.indexOfGPU(found.UUID); i >= 0 && latest.problem != "" { // its model may be an error's text too
			m.gpus[i].problem = latest.problem
		} else if i >= 0 {
			m.gpus[i] = latest
		} else if len(m.gpus) < jobspec.MaxDevices/2 {
			m.gpus = append(m.gpus, latest)
		}
	}
}

// askSMI gives up on an nvidia-smi that cannot even be killed, as happens when the driver hangs. It starts no other while that one lasts.
func (m *Manager) askSMI(ctx context.Context) (smiReport, error) {
	if m.running == nil {
		running := make(chan smiResult, 1)
		m.running = running
		go func() {
			report, err := runSMI(ctx)
			running <- smiResult{report, err}
		}()
	}
	select {
	case result := <-m.running:
		m.running = nil
		if result.err != nil {
			return smiReport{}, result.err
		}
		return result.report, nil
	case <-ctx.Done():
		return smiReport{}, ctx.Err()
	case <-time.After(smiTimeout + 2*time.Second):
		return smiReport{}, errors.New(smiProgram + " does not end")
	}
}

// indexOfGPU needs m.mu.
func (m *Manager) indexOfGPU(id string) int {
	return slices.IndexFunc(m.gpus, func(g gpu) bool { return g.UUID == id })
}

// describeGPUs groups the GPUs by model. A group has the attributes of its first.
func (m *Manager) describeGPUs() (groups []*api.NodeDeviceResource) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, g := range m.gpus {
		i := slices.IndexFunc(groups, func(group *api.NodeDeviceResource) bool { return group.Name == g.Model })
		if i < 0 {
			i = len(groups)
			groups = append(groups, &api.NodeDeviceResource{Vendor: nvidiaVendor, Type: nvidiaType, Name: g.Model, Attributes: g.attributes(g.driverVersion)})
		}
		groups[i].Instances = append(groups[i].Instances, &api.NodeDevice{
			ID: g.UUID, Healthy: g.problem == "", HealthDescription: g.problem, Locality: &api.NodeDeviceLocality{PciBusID: g.BusID},
		})
	}
	return groups
}

// gpuPaths returns the device nodes of a GPU, and false if there is no such GPU.
func (m *Manager) gpuPaths(id string) ([]string, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	i := m.indexOfGPU(id)
	if i < 0 {
		return nil, false
	}
	return m.gpus[i].paths(), true
}
