package aclcmd

import "os"

// giveToOwner has nothing to do, since a new file inherits its directory's access list.
func giveToOwner(*os.File, os.FileInfo) error { return nil }
