package jobspec

import (
	"fmt"
	"testing"
)

func gatewayOf(blocks string) string { return "connect {\ngateway {\n" + blocks + "\n}\n}" }

func ingressOf(more string) string {
	return gatewayOf("ingress {\n" + more + "\nlistener {\nport = 8080\nservice { name = \"db\" }\n}\n}")
}

func TestAGatewayGetsATaskAndAPort(t *testing.T) {
	for want, service := range map[string]string{
		"connect-ingress-web connect-ingress:web 1":         ingressOf(""),
		"connect-terminating-web connect-terminating:web 1": gatewayOf("terminating {\nservice { name = \"db\" }\n}"),
		"connect-mesh-web connect-mesh:web 0":               "port = \"8443\"\n" + gatewayOf("mesh {}"),
	} {
		group := preparedTwice(t, service).TaskGroups[0]
		if got := fmt.Sprint(group.Tasks[1].Name, " ", group.Tasks[1].Kind, " ", len(Ports(group))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWhatAGatewayCannotHave(t *testing.T) {
	proxy := func(settings string) string { return gatewayOf("mesh {}\nproxy {\n" + settings + "\n}") }
	wantFaults(t, map[string]string{
		gatewayOf(""):                                                  "exactly one of ingress, terminating and mesh",
		gatewayOf("mesh {}\nterminating {}"):                           "exactly one of ingress, terminating and mesh",
		gatewayOf("ingress {}"):                                        "listener is missing",
		ingressOf("tls {\nsds {}\n}"):                                  "sds is not supported",
		ingressOf(`tls { cipher_suites = ["x"] }`):                     "cipher_suites is not supported",
		proxy("envoy_gateway_no_default_bind = true"):                  "leaves the gateway no address",
		proxy(`envoy_gateway_bind_addresses "a" { address = "here" }`): "must be an IP address",
		proxy(`config { envoy_extra_static_listeners_json = "{}" }`):   "does not configure Envoy",
	})
}
