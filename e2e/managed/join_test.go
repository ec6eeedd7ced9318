package managed_test

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/e2e/exercise"
	"muster/internal/agent/agenttest"
	"muster/internal/auth/enrol"
)

// filesOf returns the paths under a machine's directories, with the content of each file.
func filesOf(t *testing.T, m *exercise.Machine) string {
	var listing strings.Builder
	check(t, filepath.WalkDir(filepath.Dir(m.Dir), func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // a directory has none
		listing.WriteString(path + "\n" + string(content))
		return err
	}))
	return listing.String()
}

func TestAJoinThatFailsChangesNothing(t *testing.T) {
	t.Parallel()
	first := exercise.NewMachine(t, "first", "").Init()
	stranger := exercise.NewMachine(t, "stranger", "").Init()
	invitation := first.Invite()
	web := exercise.NewMachine(t, "web", noTasks)
	try := func(text string, flags []string, parts ...string) {
		t.Helper()
		before := filesOf(t, web)
		output, ok := web.SetUp("join", append(flags, text)...)
		refused(t, append(parts, "Nothing was changed")...)(output, ok)
		if filesOf(t, web) != before || strings.Contains(output, text[8:40]) {
			t.Errorf("the join left files, or showed the invitation:\n%s", output)
		}
	}
	try(invitation[:len(invitation)-3], nil, "damaged")
	try(invitation, []string{"-name", "FIRST"}, `"first" is in use`, "-name")
	try(invitation, []string{"-name", "a b"}, "not a host name")
	try(invitation, []string{"-address", "192.0.2.1"}, "not an address of this machine")
	try(invitation, []string{"-data-dir", first.DataDir}, "already has a cluster's files")
	try(invitation, []string{"-data-dir", filepath.Join(web.Dir, "test.hcl", "data")}, "not a directory")
	try(first.Invite("-server"), []string{"-no-jobs"}, "leave out -no-jobs")

	web.Configure("z", `advertise_addr = "127.0.0.2"`) // where nothing listens
	try(invitation, nil, "leader cannot reach this machine at 127.0.0.2")
	web.Configure("z", `encrypt = "Zml4dHVyZSBrZXkgZnJvbSB0aGUgY29uZmlnIGZpbGU="`)
	try(invitation, nil, "z.hcl: line 1: encrypt cannot be set with cluster.managed")
	web.Configure("z", "")

	brief := first.Invite("-ttl", "1s")
	time.Sleep(time.Second)
	try(brief, nil, "expired")

	// Another cluster answers at the invitation's address, and then nothing does.
	strangers := stranger.Invite()
	stranger.Stop()
	impostor := exercise.NewMachine(t, "impostor", "")
	impostor.Configure("z", stranger.Ports.HCL())
	impostor.Ports = stranger.Ports
	impostor.Init()
	try(strangers, nil, "for another cluster")
	impostor.Stop()
	try(strangers, nil, "no server can be reached", agenttest.Loopback(stranger.Ports.Cluster))

	// None of that has used the invitation, which works once.
	web.Join(invitation)
	refused(t, "has been used")(exercise.NewMachine(t, "second", noTasks).SetUp("join", invitation))
	refused(t, "already has a cluster's files", "admin.env")(first.SetUp("init"))
}

func TestInvitationsAreCountedListedAndRevoked(t *testing.T) {
	t.Parallel()
	first := exercise.NewMachine(t, "first", "").Init()
	printed := first.Run("invite", "-uses", "3", "-ttl", "24h", "-description", "web group")
	file := agenttest.File(t, "\ufeff# for the web group\r\n"+strings.ReplaceAll(printed, "\n", "\r\n"))
	exercise.NewMachine(t, "from-file", noTasks).Join("@" + file)
	piped := exercise.NewMachine(t, "piped", noTasks)
	if output, ok := exercise.Cluster(printed, "join", "-name", piped.Name, "-dir", piped.Dir, "-data-dir", piped.DataDir, "-"); !ok {
		t.Fatal(output)
	}
	listed := first.Run("invitations")
	wantText(t, listed, "client", "1 of 3", "web group")
	wantText(t, first.Run("status"), "from-file", "piped", "not started", "server (leader)", "Last backup:")

	var invitations []enrol.Invitation
	reply := first.Do(root, "GET", enrol.InvitationsPath, nil)
	reply.Into(&invitations)
	if strings.Contains(reply.Body+listed, "muster1") || strings.Contains(reply.Body, "Digest") {
		t.Errorf("a list shows a secret: %s", reply.Body)
	}
	operator := first.Token("operator", `operator = "write"`)
	first.Do(operator, "PUT", enrol.InvitationsPath, nil).Want(http.StatusForbidden, "acl:write")
	first.Do(operator, "PUT", enrol.EvictPath+"piped", nil).Want(http.StatusForbidden, "acl:write")
	first.Do(root, "PUT", enrol.InvitationsPath, `{"Uses": -1}`).Want(http.StatusBadRequest, "Uses must be")

	first.Run("revoke", invitations[0].ID)
	refused(t, "no such invitation")(first.Try("revoke", invitations[0].ID))
	refused(t, "revoked")(exercise.NewMachine(t, "late", noTasks).SetUp("join", "@"+file))
}

func TestAHandWrittenClusterHasAStatusAndNoInvitations(t *testing.T) {
	t.Parallel()
	a := agenttest.Start(t, agenttest.Deny)
	a.Do(root, "PUT", enrol.InvitationsPath, nil).Want(http.StatusBadRequest, "hand-written")
	a.Do(root, "PUT", enrol.RotatePath, `{"CA": true}`).Want(http.StatusBadRequest, "hand-written")
	output, _ := exercise.Cluster("", "status", "-http-addr", a.URL(), "-token", root)
	wantText(t, output, "alpha", "server (leader)", "configured by hand", "none are scheduled")
}
