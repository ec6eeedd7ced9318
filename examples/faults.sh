#!/bin/sh
# Sets up the mistakes that docs/troubleshooting.md finds, on the agent that it starts.
set -eu
holder() { # NAME LETTER: a policy from standard input, and a token whose two IDs start with the letter
    muster acl policy create -name "$1" -rules - >/dev/null
    muster acl token create -description "$1" -policy-name "$1" -accessor "${2}0000000-0000-4000-8000-000000000000" -secret "${2}1111111-1111-4111-8111-111111111111" >/dev/null
}
holder app a <<'HCL'
key_prefix "app/"    { policy = "write" }
key_prefix "app/db/" { policy = "read" }
service "web"        { policy = "write" }
HCL
holder proxy b <<'HCL'
service "" { policy = "read" }
HCL
muster services register -name web -port 8080 >/dev/null
echo 'node { policy = "read" }' | muster nomad acl policy apply nodes - >/dev/null
muster job run "$(dirname "$0")/hello.nomad.hcl" >/dev/null
