package cluster

import (
	"context"
	"net"
	"net/http"
	"time"
)

// maxFrame is the least that HTTP/2 allows. Each connection keeps a buffer as large as the largest frame that it has read.
const maxFrame = 16 << 10

// ServeForwarded answers the HTTP requests on the cluster port until ctx ends.
func (s *Server) ServeForwarded(ctx context.Context, handler http.Handler) error {
	return s.serve(ctx, s.port.api, maxStreams, checkCallers(handler))
}

func (s *Server) serve(ctx context.Context, from *protocolListener, streams int, handler http.Handler) error {
	server := &http.Server{
		Handler: handler, Protocols: h2c(), ReadHeaderTimeout: handshakeTimeout,
		HTTP2:       &http.HTTP2Config{MaxConcurrentStreams: streams, MaxReadFrameSize: maxFrame, SendPingTimeout: time.Minute, WriteByteTimeout: time.Minute},
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: withCaller,
		ErrorLog:    s.config.Logger.StandardLogger(nil),
	}
	served := make(chan error, 1)
	go func() { served <- server.Serve(from) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = server.Shutdown(grace)
	<-served
	return server.Close()
}
