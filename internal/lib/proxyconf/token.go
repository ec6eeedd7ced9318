package proxyconf

// TokenNotYetSeen is part of the 403 from an agent that cannot reach the servers, and
// that would go on trusting the token if it had resolved that token since it started.
const TokenNotYetSeen = "but this agent has not seen the token since it started"
