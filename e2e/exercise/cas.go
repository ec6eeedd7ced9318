package exercise

import (
	"fmt"
	"strings"
)

// checkAndSet creates, updates and deletes each kind of row that takes ?cas, where the cluster knows that.
func (r *Round) checkAndSet() {
	if !r.hasLevel2() {
		return
	}
	r.consul.cycle("/v1/acl/policy", `{"Name": "checked"}`)
	r.consul.cycle("/v1/acl/role", `{"Name": "checked"}`)
	r.consul.cycle("/v1/acl/token", `{}`)
	r.nomad.cycle("/v1/acl/role", `{"Name": "checked", "Policies": [{"Name": "ROUND"}]}`)
	r.nomad.cycle("/v1/acl/token", `{"Type": "client", "Policies": ["ROUND"]}`)

	r.nomad.send("PUT /v1/acl/policy/checked?cas=0", `{"Name": "checked", "Rules": "node { policy = \"read\" }"}`)
	r.nomad.sendChecked("DELETE /v1/acl/policy/checked?", "")
	const intention = "/v1/connect/intentions/exact?source=checked&destination=checked-ROUND&"
	r.consul.send("PUT "+intention+"cas=0", `{"Action": "allow"}`)
	r.consul.sendChecked("PUT "+intention, `{"Action": "deny"}`)
}

// cycle creates a row under a path, updates it and deletes it.
func (a api) cycle(path, body string) {
	row := path + "/" + a.idOf("PUT "+path+"?cas=0", body) + "?"
	a.sendChecked("PUT "+row, body)
	a.sendChecked("DELETE "+row, "")
}

// sendChecked is send with the row's present index, for a request that ends where a parameter can follow.
func (a api) sendChecked(request, body string) {
	_, path, _ := strings.Cut(request, " ")
	var row struct{ ModifyIndex uint64 }
	a.send("GET "+path, "").Into(&row)
	a.send(fmt.Sprint(request, "cas=", row.ModifyIndex), body)
}
