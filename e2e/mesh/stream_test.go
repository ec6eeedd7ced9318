//go:build unix

package mesh_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"muster/internal/agent/agenttest"
)

func TestAGRPCClientStreamsUntilAnIntentionDeniesIt(t *testing.T) {
	m := newMesh(t)
	m.configure(`Kind = "service-defaults", Name = "db", Protocol = "grpc"`)
	l, port := m.listen()
	server, checks := grpc.NewServer(), health.NewServer()
	grpc_health_v1.RegisterHealthServer(server, checks)
	reflection.Register(server)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)
	m.instance("one", port)
	conn, err := grpc.NewClient("passthrough:///"+agenttest.Loopback(m.caller().port), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	client := grpc_health_v1.NewHealthClient(conn)
	codeOf := func(service string) codes.Code {
		_, err := client.Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: service})
		return status.Code(err)
	}
	agenttest.Eventually(t, "a call", func() bool { return codeOf("") == codes.OK })
	if code := codeOf("absent"); code != codes.NotFound {
		t.Errorf("an error came as %v", code)
	}

	both, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(ctx)
	must(t, err)
	turn := func() {
		t.Helper()
		must(t, both.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}}))
		_, err := both.Recv()
		must(t, err)
	}
	watch, err := client.Watch(ctx, new(grpc_health_v1.HealthCheckRequest))
	must(t, err)
	for _, want := range []grpc_health_v1.HealthCheckResponse_ServingStatus{grpc_health_v1.HealthCheckResponse_SERVING, grpc_health_v1.HealthCheckResponse_NOT_SERVING} {
		turn()
		got, err := watch.Recv()
		if must(t, err); got.GetStatus() != want {
			t.Errorf("the stream gave %v", got)
		}
		checks.Shutdown()
	}

	m.configure(`Kind = "service-intentions", Name = "db", Sources = [{ Name = "web", Permissions = [
	  { Action = "deny", HTTP { PathPrefix = "/grpc.health." } }, { Action = "allow", HTTP { PathPrefix = "/" } }] }]`)
	if _, err := watch.Recv(); err == nil || ctx.Err() != nil {
		t.Errorf("the denied stream gave %v", err)
	}
	if code := codeOf(""); code != codes.PermissionDenied {
		t.Errorf("a denied call gave %v", code)
	}
	turn()
	must(t, both.CloseSend())
	if _, err := both.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the allowed stream ended with %v", err)
	}
}

func TestAWebSocketLastsUntilAnIntentionDeniesIt(t *testing.T) {
	m := newHTTPMesh(t)
	m.httpBackend("one", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/echo" {
			tell("one")(w, r)
		} else if socket, err := websocket.Accept(w, r, nil); err == nil {
			conn := websocket.NetConn(r.Context(), socket, websocket.MessageText)
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}))
	s := m.caller().site()
	s.await("200", "GET /", "Connection: Upgrade", "Upgrade: h2c").wantHeaders(t, "Got-Upgrade: ")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	socket, _, err := websocket.Dial(ctx, s.base+"/echo", nil) //nolint:bodyclose // the library owns it
	must(t, err)
	defer func() { _ = socket.CloseNow() }()
	echo := func(text string) {
		t.Helper()
		must(t, socket.Write(ctx, websocket.MessageText, []byte(text)))
		if _, got, err := socket.Read(ctx); err != nil || string(got) != text {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	echo("\r\nA: b\r\n c\r\n")
	m.configure(`Kind = "service-router", Name = "db", Routes = [{ Match { HTTP { PathPrefix = "/" } }, Destination { PrefixRewrite = "/new/" } }]`)
	s.await("200 one GET /new/", "GET /")
	echo("still")
	m.intend("deny")
	if _, _, err := socket.Read(ctx); err == nil || ctx.Err() != nil {
		t.Errorf("after the deny: %v", err)
	}
}
