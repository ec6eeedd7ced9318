// Package workbench holds the acl commands that find, explain and mend permission problems.
// They work on files, on Muster, and where they can on Consul and Nomad.
package workbench

import (
	"errors"
	"strings"

	"muster/internal/acl"
	"muster/internal/cli/command"
)

// Commands returns them all, for the reach Either or Scheduler.
func Commands(reach command.Reach) []*command.Command {
	all := []*command.Command{
		explainCommand(), denialsCommand(), whoCanCommand(), whoAmICommand(), learnCommand(), diffCommand(), lintCommand(), testCommand(),
	}
	for _, c := range all {
		c.Reach = reach
	}
	return append(all, translateCommand)
}

// errAnswerIsNo ends a command whose answer is no: denied, different, or with findings.
var errAnswerIsNo = &command.Failure{Code: 2}

// printResult prints result, as JSON or by show, and turns ok into the exit code.
func printResult[T any](c *command.Call, asJSON bool, result T, ok bool, show func(*command.Call, T)) error {
	if !asJSON {
		show(c, result)
	} else if err := c.JSON(result); err != nil {
		return err
	}
	if !ok {
		return errAnswerIsNo
	}
	return nil
}

// A policyOptions holds the options that say how policies are to be understood.
type policyOptions struct {
	dialect       acl.Dialect // If it is empty, the policy's text decides.
	defaultPolicy string      // If it is empty, a cluster's own holds, and for files deny.
}

func (r *policyOptions) declare(f *command.Flags) {
	f.Func("dialect", "The policies' API or language, `consul|legacy|nomad` (default: consul or nomad, whichever takes them)", r.setDialect)
	r.declareDefault(f)
}

func (r *policyOptions) declareDefault(f *command.Flags) {
	f.Func("default-policy", "What holds where no Consul rule matches, `allow|deny` (default: the cluster's, and for files deny)", r.setDefault)
}

func (r *policyOptions) setDialect(text string) error {
	r.dialect = acl.Dialect(strings.ToLower(text))
	if r.dialect != acl.Consul && r.dialect != acl.Legacy && r.dialect != acl.Nomad {
		return errors.New("want consul, legacy or nomad")
	}
	return nil
}

func (r *policyOptions) setDefault(text string) error {
	r.defaultPolicy = strings.ToLower(text)
	if r.defaultPolicy != "allow" && r.defaultPolicy != "deny" {
		return errors.New("want allow or deny")
	}
	return nil
}

func (r policyOptions) allows() bool { return r.defaultPolicy == "allow" }
