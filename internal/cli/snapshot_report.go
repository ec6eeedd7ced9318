package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"muster/internal/api/client"
	"muster/internal/cli/command"
	"muster/internal/ops/snapshot"
)

func dryRunSnapshot(c *command.Call, archive io.Reader, asJSON bool) error {
	report, err := askDryRun(c, archive)
	if err != nil {
		return command.Failf("Error in the dry run: %v", err)
	}
	if asJSON {
		return c.JSON(report)
	}
	printReport(c, report)
	return nil
}

// askDryRun streams an archive to the leader, which compares it with its state.
func askDryRun(c *command.Call, archive io.Reader) (report snapshot.Report, err error) {
	endpoint, err := c.Endpoint(false)
	if err != nil {
		return report, err
	}
	request, err := endpoint.NewRequest(context.Background(), client.Request{Method: http.MethodPut, Path: snapshot.DryRunPath})
	if err != nil {
		return report, err
	}
	request.Body = io.NopCloser(archive)
	request.GetBody = nil
	response, err := endpoint.HTTP.Do(request)
	if err != nil {
		return report, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusNotFound {
		return report, errors.New("the agent or its leader has no dry run: upgrade it")
	}
	if err := client.ResponseErr(response); err != nil {
		return report, err
	}
	err = json.NewDecoder(response.Body).Decode(&report)
	return report, err
}

var originWords = map[snapshot.Origin]string{
	snapshot.SameCluster:   "The snapshot is of this cluster.",
	snapshot.OtherCluster:  "The snapshot is of ANOTHER cluster or datacenter.",
	snapshot.OriginUnknown: "Nothing in the snapshot shows whether it is of this cluster.",
}

var tokenWords = map[snapshot.TokenFate]string{
	snapshot.TokenKept:    "Your token would keep working.",
	snapshot.TokenChanged: "Your token would stay valid, but its policies or roles would CHANGE.",
	snapshot.TokenLost:    "Your token would STOP working: the snapshot has no valid token with its secret. Have one of the snapshot's at hand.",
	snapshot.TokenInitial: "Your token is not in the snapshot. It is the leader's initial_management, which is created again\n" +
		"unless initial_management_if_new is set or the snapshot's cluster has deleted it.",
}

func printReport(c *command.Call, r snapshot.Report) {
	c.Printf("Dry run of the snapshot at index %d. Nothing was changed.\n\n%s\n", r.Meta.Index, originWords[r.Origin])
	if r.Token != "" {
		c.Printf("%s\n", tokenWords[r.Token])
	}
	printNames(c, "Jobs that would stop:", r.StoppedJobs)
	printNames(c, "Jobs that would start:", r.StartedJobs)
	printNames(c, "Allocations that would stop:", r.StoppedAllocations)
	printNames(c, "Nodes that would keep their tasks, and wait for `node adopt`:", r.UnknownNodes)
	if len(r.Changes) == 0 {
		c.Printf("\nThe restore would change nothing.\n")
	}
	for _, change := range r.Changes {
		c.Printf("\n%s\n", change.Kind)
		printNames(c, "  added  ", change.Added)
		printNames(c, "  changed", change.Changed)
		printNames(c, "  removed", change.Removed)
	}
}

func printNames(c *command.Call, label string, names snapshot.Names) {
	if names.Count == 0 {
		return
	}
	var quoted []string
	for _, name := range names.First {
		quoted = append(quoted, strconv.Quote(name))
	}
	line := fmt.Sprintf("%s %d  %s", label, names.Count, strings.Join(quoted, ", "))
	if more := names.Count - len(quoted); more > 0 && len(quoted) > 0 {
		line += fmt.Sprintf(" and %d more", more)
	}
	c.Printf("%s\n", strings.TrimRight(line, " "))
}
