// Package csiplugin calls a CSI plugin, in Muster's own types. Nodes call node plugins with it, and the leader calls controllers.
package csiplugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/hashicorp/nomad/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"muster/internal/nomad/nodeapi"
)

const (
	// CallTimeout bounds one call. Every call of CSI may be repeated, and a plugin carries on where it was.
	CallTimeout = 2 * time.Minute
	maxMessage  = 1000 // bytes that are kept of a plugin's error
	// minSecret is the length from which a secret is removed from errors. Shorter values are such as "1" or "ro".
	minSecret = 4
)

// A Plugin is the connection to one running plugin.
type Plugin struct {
	conn       *grpc.ClientConn
	identity   csi.IdentityClient
	controller csi.ControllerClient
	node       csi.NodeClient
}

// Connect returns a Plugin that calls dial whenever it has no connection.
func Connect(dial func() (net.Conn, error)) (*Plugin, error) {
	redial := backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 2, MaxDelay: time.Second}
	conn, err := grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return dial() }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: 20 * time.Second}),
		grpc.WithIdleTimeout(0),
		grpc.WithUnaryInterceptor(limitCall),
	)
	if err != nil {
		return nil, err
	}
	conn.Connect()
	return &Plugin{conn, csi.NewIdentityClient(conn), csi.NewControllerClient(conn), csi.NewNodeClient(conn)}, nil
}

// Close ends the calls under way.
func (p *Plugin) Close() { _ = p.conn.Close() }

// An Error is a failed call. Its text holds none of the call's secrets.
type Error struct {
	Method  string
	Code    codes.Code
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s: %s", e.Method, e.Code, e.Message) }

// CodeOf returns the code of an *Error, and codes.Unknown for any other error.
func CodeOf(err error) codes.Code {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Code
	}
	return codes.Unknown
}

// IsPermanent reports whether the same call would fail again.
func IsPermanent(err error) bool {
	return slices.Contains([]codes.Code{codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.OutOfRange, codes.Unimplemented}, CodeOf(err))
}

// limitCall gives each call its timeout, and turns its failure into an *Error.
func limitCall(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	err := invoke(ctx, method, request, reply, conn, options...)
	if err == nil {
		return nil
	}
	return &Error{path.Base(method), status.Code(err), quote(status.Convert(err).Message(), request)}
}

// quote returns what a plugin says about a request, without the request's secrets.
func quote(message string, request any) string {
	for _, secret := range secretsOf(request) {
		if len(secret) >= minSecret {
			message = strings.ReplaceAll(message, secret, "<hidden>")
		}
	}
	return oneLine(message)
}

// secretsOf returns the values of a request's secrets and mount flags, the longest first.
func secretsOf(request any) (secrets []string) {
	if r, ok := request.(interface{ GetSecrets() map[string]string }); ok {
		secrets = slices.Collect(maps.Values(r.GetSecrets()))
	}
	var capabilities []*csi.VolumeCapability
	switch r := request.(type) {
	case interface{ GetVolumeCapability() *csi.VolumeCapability }:
		capabilities = append(capabilities, r.GetVolumeCapability())
	case interface {
		GetVolumeCapabilities() []*csi.VolumeCapability
	}:
		capabilities = r.GetVolumeCapabilities()
	}
	for _, c := range capabilities {
		for flag := range strings.SplitSeq(strings.Join(c.GetMount().GetMountFlags(), ","), ",") {
			_, value, _ := strings.Cut(flag, "=")
			secrets = append(secrets, value)
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return secrets
}

// oneLine makes a plugin's text fit for events and tables.
func oneLine(text string) string {
	text = strings.ToValidUTF8(text[:min(len(text), maxMessage)], "")
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' || r >= 0x7f && r <= 0x9f }), " ")
}

// unlessNotFound is for a call that undoes something, which has nothing to do if that is gone.
func unlessNotFound(err error) error {
	if CodeOf(err) == codes.NotFound {
		return nil
	}
	return err
}

var accessModes = map[api.CSIVolumeAccessMode]csi.VolumeCapability_AccessMode_Mode{
	api.CSIVolumeAccessModeSingleNodeReader:      csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
	api.CSIVolumeAccessModeSingleNodeWriter:      csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
	api.CSIVolumeAccessModeMultiNodeReader:       csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
	api.CSIVolumeAccessModeMultiNodeSingleWriter: csi.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER,
	api.CSIVolumeAccessModeMultiNodeMultiWriter:  csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
}

func capabilityOf(usage nodeapi.CSIUsage, options nodeapi.CSIMountOptions) *csi.VolumeCapability {
	c := &csi.VolumeCapability{AccessMode: &csi.VolumeCapability_AccessMode{Mode: accessModes[usage.AccessMode]}}
	if usage.AttachmentMode == api.CSIVolumeAttachmentModeBlockDevice {
		c.AccessType = &csi.VolumeCapability_Block{Block: new(csi.VolumeCapability_BlockVolume)}
	} else {
		c.AccessType = &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: options.FSType, MountFlags: options.Flags}}
	}
	return c
}
