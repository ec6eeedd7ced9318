package agent

import (
	"reflect"
	"slices"

	"muster/internal/ops/telemetry"
)

// reloadable names the fields of config.Config that a reload applies. Of ACL it applies only
// the slots, and of TLS only the files: a stricter rule would miss the connections already open.
var reloadable = []string{"LogLevel", "EnableDebug", "NodeMeta", "Services", "Checks", "DNS", "Recursors", "LeaveOnTerminate", "StayForTasks", "SkipLeaveOnInterrupt", "Notices"}

// Reload reads the configuration again. One that does not load changes nothing.
func (a *Agent) Reload() error {
	a.reloading.Lock()
	defer a.reloading.Unlock()
	defer a.notifyReloading()()
	err := a.reload()
	if err != nil {
		a.logger.Error("the configuration was not reloaded", "error", err)
	}
	return err
}

func (a *Agent) reload() error {
	loaded, warnings, err := a.program.Load(a.args)
	if err != nil {
		return err
	}
	next := *a.config.Load()
	initial := next.ACL.Tokens.InitialManagement
	next.ACL.Tokens = loaded.ACL.Tokens
	next.ACL.Tokens.InitialManagement = initial
	if next.TLS.SameRules(loaded.TLS) {
		next.TLS = loaded.TLS
	}
	certificates, err := a.nextTLS(&next)
	if err != nil {
		return err
	}
	var pending []string
	from := reflect.ValueOf(loaded).Elem()
	for field, value := range reflect.ValueOf(&next).Elem().Fields() {
		if fresh := from.FieldByIndex(field.Index); slices.Contains(reloadable, field.Name) {
			value.Set(fresh)
		} else if !reflect.DeepEqual(value.Interface(), fresh.Interface()) {
			pending = append(pending, field.Name)
		}
	}
	// Backward, because the later parts are those that can refuse a configuration.
	for _, apply := range slices.Backward(a.reloaders) {
		if err := apply(&next); err != nil {
			return err
		}
	}
	a.config.Store(&next)
	a.dialer.TLS.Store(certificates)
	a.logger.SetLevel(telemetry.ParseLevel(next.LogLevel))
	a.warn(warnings)
	if pending != nil {
		a.logger.Warn("some changed settings take effect only at the next start", "settings", pending)
	}
	a.logger.Info("configuration reloaded")
	return nil
}
