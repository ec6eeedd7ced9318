package device

import (
	"context"
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"muster/internal/lib/quantity"
)

const (
	nvidiaVendor   = "nvidia"
	nvidiaType     = "gpu"
	nvidiaVariable = "NVIDIA_VISIBLE_DEVICES"
	smiProgram     = "nvidia-smi"
	smiTimeout     = 30 * time.Second
)

// nvidiaControlPaths are the device nodes that all GPUs share. Some exist only once their kernel module is loaded.
var nvidiaControlPaths = []string{"/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"}

// laneSpeeds are the MB/s of one lane of each generation of PCI Express.
var laneSpeeds = map[string]int64{"1": 250, "2": 500, "3": 985, "4": 1969, "5": 3938, "6": 7563}

// An smiReport is the part of what nvidia-smi -q -x prints that is used.
type smiReport struct {
	XMLName       xml.Name `xml:"nvidia_smi_log"`
	DriverVersion string   `xml:"driver_version"`
	GPUs          []smiGPU `xml:"gpu"`
}

type smiGPU struct {
	BusID       string `xml:"id,attr"`
	UUID        string `xml:"uuid"`
	Model       string `xml:"product_name"`
	Minor       string `xml:"minor_number"`
	Display     string `xml:"display_mode"`
	Persistence string `xml:"persistence_mode"`
	MIG         string `xml:"mig_mode>current_mig"`
	Memory      string `xml:"fb_memory_usage>total"`
	BAR1        string `xml:"bar1_memory_usage>total"`
	Power       string `xml:"gpu_power_readings>current_power_limit"`
	OlderPower  string `xml:"power_readings>power_limit"` // before driver 535
	CoresClock  string `xml:"max_clocks>graphics_clock"`
	MemoryClock string `xml:"max_clocks>mem_clock"`
	Generation  string `xml:"pci>pci_gpu_link_info>pcie_gen>max_link_gen"`
	Lanes       string `xml:"pci>pci_gpu_link_info>link_widths>max_link_width"`
}

// runSMI asks nvidia-smi about all the GPUs.
func runSMI(ctx context.Context) (report smiReport, err error) {
	ctx, cancel := context.WithTimeout(ctx, smiTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, smiProgram, "-q", "-x")
	cmd.WaitDelay = time.Second
	output, err := cmd.Output()
	if err != nil {
		cause, _, _ := strings.Cut(strings.TrimSpace(string(output)), "\n")
		return report, fmt.Errorf("%s: %w: %.200s", smiProgram, err, cause)
	}
	if err := xml.Unmarshal(output, &report); err != nil {
		return report, fmt.Errorf("read what %s printed: %w", smiProgram, err)
	}
	return report, nil
}

// attributes are those of nomad-device-nvidia. A value that the GPU does not report is left out.
func (g smiGPU) attributes(driverVersion string) map[string]*api.Attribute {
	all := map[string]*api.Attribute{"driver_version": {StringVal: &driverVersion}}
	for name, text := range map[string]string{
		"memory": g.Memory, "bar1": g.BAR1, "power": g.Power + g.OlderPower, "cores_clock": g.CoresClock, "memory_clock": g.MemoryClock,
	} {
		if q, ok := quantity.Parse(text); ok {
			all[name] = &api.Attribute{IntVal: new(int64(q.Number)), Unit: q.Unit}
		}
	}
	for name, text := range map[string]string{"display_state": g.Display, "persistence_mode": g.Persistence} {
		if text == "Enabled" || text == "Disabled" {
			all[name] = &api.Attribute{StringVal: &text}
		}
	}
	lanes, _ := strconv.ParseInt(strings.TrimSuffix(g.Lanes, "x"), 10, 16)
	if speed := lanes * laneSpeeds[g.Generation]; speed > 0 {
		all["pci_bandwidth"] = &api.Attribute{IntVal: &speed, Unit: "MB/s"}
	}
	return all
}

// fault says why a GPU that nvidia-smi lists cannot be given to a task, or returns "".
func (g smiGPU) fault() string {
	if g.MIG == "Enabled" {
		return "the GPU is in MIG mode, and Muster offers no MIG instances"
	}
	if _, ok := quantity.Parse(g.Memory); !ok && g.Memory != "N/A" { // a GPU that shares the host's memory has none
		return fmt.Sprintf("%s gives its memory as %.100q", smiProgram, g.Memory)
	}
	return ""
}

// paths returns the device nodes that a task needs for the GPU, of those that the host has.
func (g smiGPU) paths() (paths []string) {
	for _, name := range append([]string{"/dev/nvidia" + g.Minor}, nvidiaControlPaths...) {
		if _, err := os.Stat(name); err == nil {
			paths = append(paths, name)
		}
	}
	return paths
}
