package cli

import (
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"muster/internal/cli/command"
	"muster/internal/lib/tlsconf"
)

// tlsNames are the words with which Consul or Nomad names certificates: server.dc1.consul, or server.global.nomad.
type tlsNames struct {
	domain string
	// The second label is a datacenter or a region. These are its flag, its name in help, and its default.
	placeFlag, placeKind, place string
	// numbered gives files a serial number. Otherwise an existing file is an error.
	numbered bool
}

var (
	consulNames = tlsNames{domain: "consul", placeFlag: "dc", placeKind: "datacenter", place: "dc1", numbered: true}
	nomadNames  = tlsNames{domain: "nomad", placeFlag: "region", placeKind: "region", place: "global"}
)

func tlsCommand(names tlsNames) *command.Command {
	return &command.Command{
		Name: "tls", Summary: "Make a CA and certificates for agents",
		Examples: []string{"ca create", "cert create -server"},
		Sub: []*command.Command{{
			Name: "ca", Summary: "Make a certificate authority", Examples: []string{"create"},
			Sub: []*command.Command{{
				Name:     "create",
				Summary:  "Write a new CA and its key to the current directory",
				Examples: []string{"", "-domain=example -name-constraint"},
				Setup:    names.createCA,
			}},
		}, {
			Name: "cert", Summary: "Make certificates", Examples: []string{"create -server"},
			Sub: []*command.Command{{
				Name:     "create",
				Summary:  "Write a new certificate and its key to the current directory",
				Examples: []string{"-server -additional-ipaddress=10.0.0.5", "-client", "-cli"},
				Setup:    names.createCert,
			}},
		}},
	}
}

const (
	maxCertificateDays = 36500
	serverWarning      = `==> WARNING: Whoever holds a server certificate can become a server and read
    all of the cluster's state, every ACL token included. Keep it on servers
    only, and guard it like the CA's key.
`
)

var dnsName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)

// checkNames refuses what is not a DNS name. The names go into file names, so this also keeps them from being paths.
func checkNames(names ...string) error {
	for _, name := range names {
		if len(name) > 253 || !dnsName.MatchString(name) {
			return fmt.Errorf("%.260q is not a DNS name", name)
		}
	}
	return nil
}

func expiry(days int) (time.Time, error) {
	if days < 1 || days > maxCertificateDays {
		return time.Time{}, fmt.Errorf("-days must be from 1 to %d", maxCertificateDays)
	}
	return time.Now().AddDate(0, 0, days), nil
}

func (names tlsNames) createCA(f *command.Flags) command.Action {
	days := f.Int("days", 1825, "Days for which the CA is valid")
	domain := f.String("domain", names.domain, "The cluster's `domain`")
	constrain := f.Bool("name-constraint", false, "Let the CA vouch only for localhost and names in the domain")
	others := f.List("additional-name-constraint", "A further `domain` for -name-constraint")
	return func(c *command.Call) error {
		domain := strings.TrimSuffix(*domain, ".")
		until, err := expiry(*days)
		err = errors.Join(err, checkNames(domain))
		if err != nil {
			return err
		}
		var domains []string
		if *constrain {
			domains = append(*others, domain, "localhost")
		} else if *others != nil {
			return errors.New("-additional-name-constraint needs -name-constraint")
		}
		ca, err := tlsconf.NewCA(until, domains)
		if err != nil {
			return err
		}
		return savePair(c, domain+"-agent-ca", ca)
	}
}

type certFlags struct {
	server, client, cli *bool
	days                *int
	place, domain       *string
	names, ips          *[]string
}

func (names tlsNames) createCert(f *command.Flags) command.Action {
	flags := certFlags{
		server: f.Bool("server", false, "Make a server's certificate"),
		client: f.Bool("client", false, "Make a client agent's certificate"),
		cli:    f.Bool("cli", false, "Make a certificate for the command line and other API clients"),
		days:   f.Int("days", 365, "Days for which the certificate is valid"),
		place:  f.String(names.placeFlag, names.place, "The `"+names.placeKind+"`"),
		domain: f.String("domain", names.domain, "The cluster's `domain`"),
		names:  f.List("additional-dnsname", "A `name` besides localhost"),
		ips:    f.List("additional-ipaddress", "An `address` besides 127.0.0.1"),
	}
	caFile := f.String("ca", "#DOMAIN#-agent-ca.pem", "The CA's certificate `file`")
	keyFile := f.String("key", "#DOMAIN#-agent-ca-key.pem", "The CA's key `file`")
	return func(c *command.Call) error {
		*flags.domain = strings.TrimSuffix(*flags.domain, ".")
		role, request, err := flags.request()
		if err != nil {
			return err
		}
		inDomain := strings.NewReplacer("#DOMAIN#", *flags.domain).Replace
		ca, err := tlsconf.ReadPair(inDomain(*caFile), inDomain(*keyFile))
		if err != nil {
			return command.Failf("Error reading CA: %v", err)
		}
		issued, err := tlsconf.Issue(ca, request)
		if err != nil {
			return err
		}
		if *flags.server {
			c.Printf(serverWarning)
		}
		c.Printf("==> Using %s and %s\n", inDomain(*caFile), inDomain(*keyFile))
		if !names.numbered {
			return savePair(c, *flags.place+"-"+role+"-"+*flags.domain, issued)
		}
		for n := 0; ; n++ {
			stem := fmt.Sprintf("%s-%s-%s-%d", *flags.place, role, *flags.domain, n)
			if !exists(stem+".pem") && !exists(stem+"-key.pem") {
				return savePair(c, stem, issued)
			}
		}
	}
}

func (f certFlags) request() (role string, r tlsconf.Request, err error) {
	switch {
	case *f.server && !*f.client && !*f.cli:
		role = "server"
	case *f.client && !*f.server && !*f.cli:
		role = "client"
	case *f.cli && !*f.server && !*f.client:
		role = "cli"
	default:
		return "", r, command.Failf("Please provide either -server, -client, or -cli")
	}
	r.Names = slices.Concat([]string{role + "." + *f.place + "." + *f.domain, "localhost"}, *f.names)
	for _, name := range r.Names {
		if err := checkNames(strings.TrimPrefix(name, "*.")); err != nil {
			return "", r, err
		}
	}
	r.ClientOnly = *f.cli
	if !r.ClientOnly {
		r.IPs = []net.IP{net.IPv4(127, 0, 0, 1)}
	}
	for _, text := range *f.ips {
		ip := net.ParseIP(text)
		if ip == nil {
			return "", r, fmt.Errorf("%.100q is not an IP address", text)
		}
		r.IPs = append(r.IPs, ip)
	}
	r.Until, err = expiry(*f.days)
	return role, r, err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// savePair writes both files or neither.
func savePair(c *command.Call, stem string, issued tlsconf.Issued) error {
	certFile := stem + ".pem"
	keyFile := stem + "-key.pem"
	if err := command.CreateFile(certFile, issued.Cert, 0o644); err != nil {
		return err
	}
	if err := command.CreateFile(keyFile, issued.Key, 0o600); err != nil {
		_ = os.Remove(certFile)
		return err
	}
	c.Printf("==> Saved %s\n==> Saved %s\n", certFile, keyFile)
	return nil
}
