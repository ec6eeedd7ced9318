package server_test

import (
	"errors"
	"net/http"
	"testing"

	"muster/internal/api/link"
	"muster/internal/api/wire"
	"muster/internal/nomad/server/servertest"
)

func TestAnotherSecretCannotTakeTheIDOfAWaitingNode(t *testing.T) {
	c := servertest.New(t)
	status := func(n *servertest.Node, query string) int {
		_, err := n.Link.Call(t.Context(), link.Call{Method: http.MethodPut, Path: "/v1/muster/node/registration" + query, Body: n.Node}, nil)
		if refusal, ok := errors.AsType[*wire.Error](err); ok {
			return refusal.Status
		}
		c.Must(err)
		return http.StatusOK
	}
	waiting, other := servertest.NewNode("waiting", c.Link), servertest.NewNode("other", c.Link)
	other.Link.NodeName = waiting.ID
	want(t, "the node with allocations", status(waiting, "?holding"), http.StatusGone)
	want(t, "another with allocations", status(other, "?holding"), http.StatusConflict)
	want(t, "another without", status(other, ""), http.StatusConflict)
	want(t, "the first, once its allocations have ended", status(waiting, ""), http.StatusOK)
}
