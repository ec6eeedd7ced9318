package snapshot

// DryRunPath is the route, on both APIs, that takes an archive and answers with a Report. It is not
// a parameter of the route that restores, because a server that did not know the parameter would restore.
const DryRunPath = "/v1/muster/snapshot/dry-run"

// A Report says what a restore would change. It holds no secret and no value.
type Report struct {
	Meta    Meta
	Origin  Origin
	Token   TokenFate
	Changes []Change // only of the kinds that differ

	StoppedJobs, StartedJobs Names
	// StoppedAllocations run now, and the snapshot does not want them running.
	StoppedAllocations Names
	// UnknownNodes have running allocations and are not in the snapshot. They keep those until they are adopted.
	UnknownNodes Names
}

// An Origin says whether a snapshot is of the cluster that it would be restored into.
type Origin string

// The origins.
const (
	SameCluster   Origin = "same"
	OtherCluster  Origin = "other"
	OriginUnknown Origin = "unknown"
)

// A TokenFate says what a restore would do to the caller's token. It is empty without ACLs.
type TokenFate string

// The fates of a token.
const (
	TokenKept    TokenFate = "kept"
	TokenChanged TokenFate = "changed" // it stays valid, but it or one of its policies or roles differs
	TokenLost    TokenFate = "lost"
	// TokenInitial is TokenLost for the leader's initial_management, which the leader may create again.
	TokenInitial TokenFate = "initial"
)

// A Change is what a restore would do to one kind of object.
type Change struct {
	Kind                    string
	Added, Changed, Removed Names
}

// Names counts objects, and names the first few.
type Names struct {
	Count int
	First []string
}

const (
	maxNames      = 5
	maxNameLength = 200 // in characters
)

// Add counts an object.
func (n *Names) Add(name string) {
	n.Count++
	if len(n.First) == maxNames {
		return
	}
	if letters := []rune(name); len(letters) > maxNameLength {
		name = string(letters[:maxNameLength]) + "…"
	}
	n.First = append(n.First, name)
}
