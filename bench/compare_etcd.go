package main

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
)

// etcdWrites is kv-write at the leader of three servers of etcd, over its gRPC API.
func (c *comparison) etcdWrites(ctx context.Context) (result, error) {
	leader, err := c.startEtcd(ctx)
	if err != nil {
		return result{}, err
	}
	client, err := grpc.NewClient(leader, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return result{}, err
	}
	defer client.Close()
	b := c.newBench()
	return b.repeat(ctx, b.workers, func(ctx context.Context) func() error {
		return func() error {
			i := rand.N(b.items())
			return client.Invoke(ctx, "/etcdserverpb.KV/Put", putRequest(keyName(i), value(i, b.revision.Add(1))), new(emptypb.Empty))
		}
	})
}

// putRequest returns etcd's PutRequest, whose fields 1 and 2 are the key and the value.
func putRequest(key string, value []byte) *emptypb.Empty {
	fields := protowire.AppendString(protowire.AppendTag(nil, 1, protowire.BytesType), key)
	fields = protowire.AppendBytes(protowire.AppendTag(fields, 2, protowire.BytesType), value)
	request := new(emptypb.Empty)
	request.ProtoReflect().SetUnknown(fields)
	return request
}

// startEtcd returns the address of the leader.
func (c *comparison) startEtcd(ctx context.Context) (leader string, _ error) {
	hosts := []string{loopback(0), loopback(1), loopback(2)}
	var peers []string
	for _, host := range hosts {
		peers = append(peers, host+"=http://"+host+":2380")
	}
	for _, host := range hosts {
		_, err := c.start(ctx, c.etcd, func(dir string) ([]string, error) {
			peer, api := "http://"+host+":2380", "http://"+host+":2379"
			return []string{
				"--name=" + host, "--data-dir=" + filepath.Join(dir, "data"), "--initial-cluster=" + strings.Join(peers, ","),
				"--listen-peer-urls=" + peer, "--initial-advertise-peer-urls=" + peer, "--listen-client-urls=" + api, "--advertise-client-urls=" + api,
			}, nil
		})
		if err != nil {
			return "", err
		}
	}
	err := until(ctx, "a leader of etcd", func() error {
		ctx, closeConns := context.WithCancel(ctx)
		defer closeConns()
		for _, host := range hosts {
			leader = host + ":2379"
			metrics, _ := (&server{host: leader}).conn(ctx).do(http.MethodGet, "/metrics", nil) // empty until it listens
			if bytes.Contains(metrics, []byte("\netcd_server_is_leader 1")) {
				return nil
			}
		}
		return errors.New("there is none")
	})
	return leader, err
}
