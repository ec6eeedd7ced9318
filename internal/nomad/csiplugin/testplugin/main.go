//go:build linux

// Command testplugin is a CSI plugin for Muster's tests. Its volumes are directories under -root, which
// all of its instances share. A block device is a loop device over a file in one. It is as strict as a cloud's disks are about the order of calls,
// and a node that a volume is detached from can no longer write to it.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// A plugin serves all three of CSI's services.
type plugin struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedControllerServer
	csi.UnimplementedNodeServer

	root, node, zone, password string
	attaches                   bool
	maxVolumes                 int64

	loops map[string]*os.File // the open loop devices, by target
}

func main() {
	p := new(plugin)
	endpoint := flag.String("endpoint", os.Getenv("CSI_ENDPOINT"), "the socket to listen on")
	flag.StringVar(&p.root, "root", "", "the directory that holds the volumes")
	flag.StringVar(&p.node, "node", "node", "this node's ID")
	flag.StringVar(&p.zone, "zone", "", "this node's zone, if volumes have one")
	flag.StringVar(&p.password, "password", "", "the secret `password` that calls must have")
	flag.BoolVar(&p.attaches, "attach", true, "whether the controller attaches volumes to nodes")
	flag.Int64Var(&p.maxVolumes, "max-volumes", 0, "the most volumes on this node")
	flag.Parse()
	socket := strings.TrimPrefix(*endpoint, "unix://")
	if err := os.Chdir(path.Dir(socket)); err != nil { // so that its path may be long
		log.Fatal(err)
	}
	_ = os.Remove(path.Base(socket))
	l, err := net.Listen("unix", path.Base(socket))
	if err != nil {
		log.Fatal(err)
	}
	server, err := p.server()
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(server.Serve(l))
}

func (p *plugin) server() (*grpc.Server, error) {
	for _, dir := range []string{"volumes", "snapshots", "nodes/" + p.node} {
		if err := os.MkdirAll(filepath.Join(p.root, dir), 0o755); err != nil {
			return nil, err
		}
	}
	p.loops = map[string]*os.File{}
	server := grpc.NewServer(grpc.UnaryInterceptor(p.intercept))
	csi.RegisterIdentityServer(server, p)
	csi.RegisterControllerServer(server, p)
	csi.RegisterNodeServer(server, p)
	return server, nil
}

// intercept runs one call at a time among all instances. A call fails with the text of the file fail-METHOD under the root, while there is one.
func (p *plugin) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if text, err := os.ReadFile(filepath.Join(p.root, "fail-"+path.Base(info.FullMethod))); err == nil {
		return nil, status.Error(codes.Internal, string(text))
	}
	if r, ok := request.(interface{ GetSecrets() map[string]string }); ok && p.password != "" && r.GetSecrets()["password"] != p.password {
		return nil, status.Errorf(codes.InvalidArgument, "the password %q is wrong", r.GetSecrets()["password"])
	}
	root, err := os.Open(p.root)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if err := unix.Flock(int(root.Fd()), unix.LOCK_EX); err != nil {
		return nil, err
	}
	return handle(ctx, request)
}

func (*plugin) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: "test.muster.example", VendorVersion: "1.0.0"}, nil
}

func (p *plugin) GetPluginCapabilities(context.Context, *csi.GetPluginCapabilitiesRequest) (*csi.GetPluginCapabilitiesResponse, error) {
	services := []csi.PluginCapability_Service_Type{csi.PluginCapability_Service_CONTROLLER_SERVICE}
	if p.zone != "" {
		services = append(services, csi.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS)
	}
	online := &csi.PluginCapability_VolumeExpansion{Type: csi.PluginCapability_VolumeExpansion_ONLINE}
	all := []*csi.PluginCapability{{Type: &csi.PluginCapability_VolumeExpansion_{VolumeExpansion: online}}}
	for _, service := range services {
		all = append(all, &csi.PluginCapability{Type: &csi.PluginCapability_Service_{Service: &csi.PluginCapability_Service{Type: service}}})
	}
	return &csi.GetPluginCapabilitiesResponse{Capabilities: all}, nil
}

func (*plugin) Probe(context.Context, *csi.ProbeRequest) (*csi.ProbeResponse, error) {
	return &csi.ProbeResponse{Ready: wrapperspb.Bool(true)}, nil
}

// required refuses a request in which one of the fields is empty.
func required(present ...bool) error {
	for _, ok := range present {
		if !ok {
			return status.Error(codes.InvalidArgument, "a required field is missing")
		}
	}
	return nil
}
