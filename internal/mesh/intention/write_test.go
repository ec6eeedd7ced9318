package intention

import (
	"testing"

	"muster/internal/mesh/entry"
)

func TestAWriterOfAnotherLetterCaseCannotCutAServiceOff(t *testing.T) {
	f := serve(t, false)
	f.set("api", "web", entry.Allow)
	const own = `service "WEB" { policy = "read" intentions = "write" }`
	other := f.Token(own)
	var made struct{ ID string }
	f.Do(other, "POST", path, Draft{SourceName: "api", DestinationName: "WEB", Action: entry.Allow}).Into(&made)
	deny := Draft{SourceName: "api", DestinationName: "WEB", Action: entry.Deny}
	f.Do(other, "PUT", path+"/"+made.ID, deny).Want(403)
	f.Do(other, "PUT", exact("api", "WEB"), deny).Want(403)
	f.Do(other, "POST", path, deny).Want(403)
	f.Do(other, "PUT", "/v1/config", `{"Kind": "service-intentions", "Name": "WEB", "Sources": [{"Name": "api", "Action": "DENY"}]}`).Want(403)
	f.authorize(root, "api", "web").Want(200, `"Authorized":true`)

	both := f.Token(own + `service "web" { policy = "read" intentions = "write" }`)
	f.Do(both, "PUT", exact("api", "WEB"), deny).Want(200)
}
