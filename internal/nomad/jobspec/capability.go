package jobspec

import (
	"errors"
	"slices"
	"strings"
)

// capabilityNames are Linux's, in the order of their numbers.
var capabilityNames = strings.Fields(`chown dac_override dac_read_search fowner fsetid kill setgid setuid setpcap linux_immutable
	net_bind_service net_broadcast net_admin net_raw ipc_lock ipc_owner sys_module sys_rawio sys_chroot sys_ptrace sys_pacct sys_admin
	sys_boot sys_nice sys_resource sys_time sys_tty_config mknod lease audit_write audit_control setfcap mac_override mac_admin syslog
	wake_alarm block_suspend audit_read perfmon bpf checkpoint_restore`)

// Capabilities are a set of Linux capabilities, with one bit for each by its number.
type Capabilities uint64

// UnmarshalText reads one name, in any case and with or without CAP_, or "all".
func (c *Capabilities) UnmarshalText(text []byte) error {
	name := strings.TrimPrefix(strings.ToLower(string(text)), "cap_")
	if i := slices.Index(capabilityNames, name); i >= 0 {
		*c = 1 << i
	} else if name == "all" {
		*c = 1<<len(capabilityNames) - 1
	} else {
		return errors.New(`expected a Linux capability, such as "net_bind_service", or "all"`)
	}
	return nil
}

// MustCapabilities returns the set that words name.
func MustCapabilities(words string) (set Capabilities) {
	for word := range strings.FieldsSeq(words) {
		var one Capabilities
		if err := one.UnmarshalText([]byte(word)); err != nil {
			panic(word + ": " + err.Error())
		}
		set |= one
	}
	return set
}

// Names lists the set.
func (c Capabilities) Names() (names []string) {
	for i, name := range capabilityNames {
		if c>>i&1 == 1 {
			names = append(names, name)
		}
	}
	return names
}
