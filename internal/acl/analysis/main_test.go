package analysis

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"muster/internal/acl"
)

// TestMain fixes the seed and the number of cases; -rapid.seed and -rapid.checks override them.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "400")
	os.Exit(m.Run())
}

func compile(t rapid.TB, dialect acl.Dialect, allow bool, text string) Set {
	t.Helper()
	policy, err := acl.Parse(acl.Source{Kind: "policy", Name: "p"}, dialect, text)
	if err != nil {
		t.Fatalf("%v in\n%s", err, text)
	}
	return NewSet(allow, policy)
}

func pick[T any](t *rapid.T, from ...T) T { return rapid.SampledFrom(from).Draw(t, "") }

func word(t *rapid.T, letters string) string {
	return rapid.StringOfN(rapid.RuneFrom([]rune(letters)), 0, 3, -1).Draw(t, "name")
}

func drawRule(t *rapid.T, dialect acl.Dialect) string {
	level := pick(t, "read", "write", "deny")
	if dialect == acl.Nomad {
		path := pick(t, "", fmt.Sprintf(`variables { path %q { capabilities = [%q] } }`, word(t, "ab*"), pick(t, "read", "write", "deny")))
		return fmt.Sprintf(`namespace %q { capabilities = [%q] %s }`, word(t, "ab*"), pick(t, "read-job", "submit-job", "read-job", "deny"), path)
	}
	keyword := pick(t, "key", "key_prefix", "key_prefix", "service", "service_prefix", "operator", "mesh")
	switch {
	case keyword == "operator" || keyword == "mesh":
		return fmt.Sprintf("%s = %q", keyword, level)
	case strings.HasPrefix(keyword, "service"):
		return fmt.Sprintf(`%s %q { policy = %q, intentions = %q }`, keyword, word(t, "ab-"), level, pick(t, "", "", "write", "deny"))
	}
	return fmt.Sprintf(`%s %q { policy = %q }`, keyword, word(t, "ab/"), pick(t, level, level, "list"))
}

func drawRules(t *rapid.T, dialect acl.Dialect) (rules []string) {
	for range rapid.IntRange(0, 6).Draw(t, "rules") {
		rules = append(rules, drawRule(t, dialect))
	}
	return rules
}

// words returns all of up to n letters.
func words(letters string, n int) []string {
	all := []string{""}
	for i := 0; len(all[i]) < n; i++ {
		for _, letter := range letters {
			all = append(all, all[i]+string(letter))
		}
	}
	return all
}

// everything returns each question that the drawn rules could tell apart, and many more.
func everything(dialect acl.Dialect) (needs []acl.Need) {
	if dialect == acl.Nomad {
		for _, name := range words("abz", 4)[1:] {
			needs = append(needs, acl.ReadJob.On(name), acl.SubmitJob.On(name))
		}
		for _, name := range words("abz", 2)[1:] {
			for _, path := range words("abz", 3)[1:] {
				needs = append(needs, acl.VariableRead.At(name, path), acl.VariableWrite.At(name, path))
			}
		}
		return needs
	}
	for _, name := range words("ab/z", 4) {
		service := strings.ReplaceAll(name, "/", "-")
		needs = append(needs, acl.KeyRead.On(name), acl.KeyList.On(name), acl.KeyWrite.On(name), acl.KeyWrite.Over(acl.Tree, name),
			acl.ServiceRead.On(service), acl.ServiceWrite.On(service), acl.IntentionRead.On(service), acl.IntentionWrite.On(service))
	}
	return append(needs, acl.OperatorRead.Need(), acl.OperatorWrite.Need(), acl.MeshRead.Need(), acl.MeshWrite.Need())
}

var questions = map[acl.Dialect][]acl.Need{acl.Consul: everything(acl.Consul), acl.Nomad: everything(acl.Nomad)}
