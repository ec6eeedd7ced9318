package kubename

import (
	"context"

	"github.com/hashicorp/consul/api"
)

// Take claims a name for a namespace, and succeeds too if that owns or shares it already. The servers answer 403 if it is Taken.
func Take(ctx context.Context, servers *api.Client, service, namespace string) error {
	_, err := servers.Raw().Write(NamePath+service, Request{namespace}, nil, new(api.WriteOptions).WithContext(ctx))
	return err
}
