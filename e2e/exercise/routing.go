package exercise

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"strings"
	"time"
)

// routingEntries has an entry of each kind that came with feature level 2, but inline-certificate, in an order that is accepted.
const routingEntries = `{"Kind": "service-defaults", "Name": "shop-ROUND", "Protocol": "http", "UpstreamConfig": {"Defaults": {"Limits": {"MaxConnections": 8}, "PassiveHealthCheck": {"MaxFailures": 3}}}}
{"Kind": "service-resolver", "Name": "shop-ROUND", "DefaultSubset": "v1", "Subsets": {"v1": {"Filter": "Service.Meta.v == 1"}, "v2": {"Filter": "Service.Meta.v == 2"}}, "Failover": {"v1": {"ServiceSubset": "v2"}}, "LoadBalancer": {"Policy": "maglev", "HashPolicies": [{"SourceIP": true}]}}
{"Kind": "service-splitter", "Name": "shop-ROUND", "Splits": [{"Weight": 90, "ServiceSubset": "v1"}, {"Weight": 10, "ServiceSubset": "v2"}]}
{"Kind": "service-router", "Name": "shop-ROUND", "Routes": [{"Match": {"HTTP": {"PathPrefix": "/beta"}}, "Destination": {"ServiceSubset": "v2", "RequestTimeout": "5s", "RequestHeaders": {"Set": {"x-beta": "1"}}}}]}
{"Kind": "jwt-provider", "Name": "ROUND", "Issuer": "ROUND", "JSONWebKeySet": {"Remote": {"URI": "https://127.0.0.1:1/keys"}}}
{"Kind": "service-intentions", "Name": "shop-ROUND", "JWT": {"Providers": [{"Name": "ROUND"}]}, "Sources": [{"Name": "web", "Permissions": [{"Action": "allow", "HTTP": {"PathRegex": "/a.*", "Methods": ["GET"]}}]}]}
{"Kind": "ingress-gateway", "Name": "in-ROUND", "Listeners": [{"Port": 8080, "Protocol": "http", "Services": [{"Name": "shop-ROUND", "Hosts": ["shop.example.com"]}]}]}
{"Kind": "terminating-gateway", "Name": "out-ROUND", "Services": [{"Name": "billing-ROUND", "SNI": "billing.example.com", "CAFile": "/etc/ssl/ca.pem"}]}
{"Kind": "file-system-certificate", "Name": "ROUND", "Certificate": "/etc/ssl/shop.pem", "PrivateKey": "/etc/ssl/shop.key"}
{"Kind": "api-gateway", "Name": "api-ROUND", "Listeners": [{"Name": "web", "Port": 8443, "Protocol": "http", "TLS": {"Certificates": [{"Kind": "inline-certificate", "Name": "ROUND"}]}}, {"Name": "db", "Port": 5432, "Protocol": "tcp"}]}
{"Kind": "http-route", "Name": "ROUND", "Parents": [{"Name": "api-ROUND", "SectionName": "web"}], "Rules": [{"Matches": [{"Path": {"Match": "prefix", "Value": "/shop"}}], "Services": [{"Name": "shop-ROUND"}]}]}
{"Kind": "tcp-route", "Name": "ROUND", "Parents": [{"Name": "api-ROUND", "SectionName": "db"}], "Services": [{"Name": "db-ROUND"}]}`

// routing leaves the entries for HTTP and gateways, a gateway, a proxy with an exposed path, and a virtual IP. It needs feature level 2.
func (r *Round) routing() {
	if !r.hasLevel2() || r.OldSecondary {
		return
	}
	send := r.consul.send
	cert, key := r.keyPair()
	send("PUT /v1/config", fmt.Sprintf(`{"Kind": "inline-certificate", "Name": "ROUND", "Certificate": %q, "PrivateKey": %q}`, cert, key))
	for entry := range strings.Lines(routingEntries) {
		send("PUT /v1/config", entry)
	}
	const register = `{"Node": "edge-ROUND", "Address": "192.0.2.9", "Service": %s}`
	send("PUT /v1/catalog/register", fmt.Sprintf(register, `{"Kind": "ingress-gateway", "Service": "in-ROUND", "Port": 8443}`))
	send("PUT /v1/catalog/register", fmt.Sprintf(register, `{"Kind": "connect-proxy", "Service": "shop-ROUND-sidecar-proxy", "Port": 21000,
		"Proxy": {"DestinationServiceName": "shop-ROUND", "Expose": {"Paths": [{"Path": "/metrics", "LocalPathPort": 8080, "ListenerPort": 21500}]}}}`))
	send("PUT /v1/internal/service-virtual-ip", fmt.Sprintf(`{"Service": "shop-ROUND", "ManualVIPs": ["192.0.2.%d"]}`, 100+len(r.name)))
	for _, kind := range strings.Fields("service-resolver service-splitter service-router jwt-provider ingress-gateway terminating-gateway inline-certificate file-system-certificate api-gateway http-route tcp-route") {
		r.note(Reading{}, "/v1/config/"+kind)
	}
	r.note(Reading{}, "/v1/discovery-chain/shop-ROUND", "/v1/catalog/gateway-services/in-ROUND", "/v1/catalog/connect/shop-ROUND")
}

// keyPair returns a self-signed certificate and its key, in PEM.
func (r *Round) keyPair() (cert, key []byte) {
	public, private, err := ed25519.GenerateKey(nil)
	check(r.t, err)
	template := &x509.Certificate{DNSNames: []string{"shop.example.com"}, NotAfter: time.Now().AddDate(100, 0, 0)}
	cert, err = x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(r.t, err)
	key, err = x509.MarshalPKCS8PrivateKey(private)
	check(r.t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
}
