// Command terraform-provider-muster is Muster's provider for Terraform and OpenTofu.
package main

import (
	"context"
	"log"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"

	"muster/terraform/provider"
)

func main() {
	if err := providerserver.Serve(context.Background(), provider.New, providerserver.ServeOpts{Address: "local/muster/muster"}); err != nil {
		log.Fatal(err)
	}
}
