package csi

// A refused claim is answered at once, since these tests ask for many that must fail.
func init() { claimWait = 0 }
