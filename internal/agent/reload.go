package agent

import (
	"reflect"
	"slices"

	"muster/internal/ops/telemetry"
)

// reloadable names the fields of config.Config that a reload applies. Of ACL it applies only
// the slots, and of TLS only the files: a stricter rule would miss the connections already open.
var reloadable = []string{"LogLevel", "EnableDebug", "NodeMeta", "Services", "Checks", "Watches", "DNS", "Recursors", "LeaveOnTerminate", "StayForTasks", "SkipLeaveOnInterrupt", "Notices"}

// Reload reads the configuration again. One that does not load changes nothing.
// It returns the changed keys that take effect only at the next start.
func (a *Agent) Reload() (pending []string, err error) {
	a.reloading.Lock()
	defer a.reloading.Unlock()
	defer a.notifyReloading()()
	pending, err = a.reload()
	if err != nil {
		a.logger.Error("the configuration was not reloaded", "error", err)
	}
	return pending, err
}

func (a *Agent) reload() (pending []string, _ error) {
	loaded, warnings, err := a.program.Load(a.args)
	if err != nil {
		return nil, err
	}
	next := *a.config.Load()
	initial := next.ACL.Tokens.InitialManagement
	next.ACL.Tokens = loaded.ACL.Tokens
	next.ACL.Tokens.InitialManagement = initial
	if next.TLS.SameRules(loaded.TLS) {
		next.TLS = loaded.TLS
	}
	certificates, err := a.tls.next(&next)
	if err != nil {
		return nil, err
	}
	from := reflect.ValueOf(loaded).Elem()
	for field, value := range reflect.ValueOf(&next).Elem().Fields() {
		if fresh := from.FieldByIndex(field.Index); slices.Contains(reloadable, field.Name) {
			value.Set(fresh)
		} else {
			pending = append(pending, changedKeys(field, value, fresh)...)
		}
	}
	slices.Sort(pending)
	pending = slices.Compact(pending)
	// The Consul API comes first, because its services and checks are what may still be refused.
	if a.consul != nil {
		if err := a.consul.Reload(a.reloadableConsul(&next)); err != nil {
			return nil, err
		}
	}
	if err := a.auth.identity.Slots.Reload(slotTokens(next.ACL.Tokens)); err != nil {
		return nil, err
	}
	a.config.Store(&next)
	if a.consul != nil {
		select {
		case a.consul.reloaded <- struct{}{}:
		default:
		}
	}
	a.tls.dialer.TLS.Store(certificates)
	a.logger.SetLevel(telemetry.ParseLevel(next.LogLevel))
	a.warn(warnings)
	if pending != nil {
		a.logger.Warn("some changed settings take effect only at the next start", "settings", pending)
	}
	a.logger.Info("configuration reloaded")
	return pending, nil
}
