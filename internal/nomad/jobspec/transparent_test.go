package jobspec

import "testing"

func transparentOf(settings string) string {
	return proxied("transparent_proxy {\n" + settings + "\n}")
}

func TestATransparentProxysRulesCannotChangeInPlace(t *testing.T) {
	job := preparedTwice(t, transparentOf(""))
	if group := job.TaskGroups[0]; Network(group).Mode != BridgeMode || TransparentProxy(group).UID != 101 {
		t.Errorf("the defaults are %q and %+v", Network(group).Mode, TransparentProxy(group))
	}
	for _, other := range []string{proxied(""), transparentOf(`exclude_outbound_ports = [25]`), transparentOf(`uid = "102"`)} {
		if !Destructive(job, preparedTwice(t, other), "g") {
			t.Errorf("the change to %s would be made in place", other)
		}
	}
}

func TestWhatATransparentProxyCannotHave(t *testing.T) {
	inGroup := func(block string) string { return transparentOf("") + "\n}\n" + block + "\nservice {\nname = \"last\"" }
	wantFaults(t, map[string]string{
		transparentOf(`uid = "0"`):                                       "other than root",
		transparentOf(`uid = "envoy"`):                                   "must be the number",
		transparentOf(`exclude_uids = ["-1"]`):                           "not the number of a user",
		transparentOf(`exclude_inbound_ports = ["none"]`):                "neither a number nor a port",
		transparentOf(`exclude_outbound_cidrs = ["1.1.1.1"]`):            "not a subnet",
		transparentOf(`outbound_port = 15053`):                           "has another use",
		proxied(`config { transparent_dns_port = 53 }`):                  "cannot set transparent_dns_port",
		inGroup(`network { mode = "host" }`):                             `needs the network mode "bridge"`,
		inGroup("network {\ndns { servers = [\"192.0.2.1\"] }\n}"):       "no_dns must be set",
		inGroup("service {\nconnect { native = true }\n}"):               "no other connect block",
		inGroup("task \"u\" {\ndriver = \"other\"\nuser = \"101:5\"\n}"): "also the user of the task",
		"port = \"80\"\ncheck { type = \"tcp\" }\n" + transparentOf(""):  "will reach the sidecar",
	})
}
