package agenttest

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

const isolated = "MUSTER_TEST_ISOLATED"

// MainIsolated is Main in network and mount namespaces of their own, where loopback is up and
// the shell commands of setUp have run. It needs root, unshare and ip.
func MainIsolated(m *testing.M, setUp string) {
	if os.Getenv(isolated) != "" {
		Main(m)
	}
	script := "ip link set lo up\n" + setUp + "\nexec \"$@\""
	cmd := exec.Command("unshare", append([]string{"--net", "--mount", "sh", "-ec", script, "-"}, os.Args...)...)
	cmd.Env = append(os.Environ(), isolated+"=1")
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		fmt.Println("the isolated tests:", err)
		os.Exit(1)
	}
}
