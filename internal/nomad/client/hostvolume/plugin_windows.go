package hostvolume

import "os/exec"

// killTreeOnCancel leaves the default, which kills the plugin alone.
func killTreeOnCancel(*exec.Cmd) {}
