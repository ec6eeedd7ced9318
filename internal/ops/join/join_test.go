package join

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"

	"muster/internal/acl"
)

const secret = "s3cret/s3cret"

// TestMain keeps every test from this machine's AWS credentials and from instance metadata.
func TestMain(m *testing.M) {
	home, err := os.MkdirTemp("", "join")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	for _, pair := range os.Environ() {
		if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "AWS_") {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "HOME": home,
		"AWS_CONFIG_FILE": filepath.Join(home, "config"), "AWS_SHARED_CREDENTIALS_FILE": filepath.Join(home, "credentials"),
	} {
		_ = os.Setenv(name, value)
	}
	m.Run()
}

func find(ctx context.Context, entry string) ([]string, error) {
	f, err := New(nil, []acl.Secret{acl.Secret(entry)})
	if err != nil {
		return nil, err
	}
	return f.Find(ctx, 8301)
}

func wantFound(t *testing.T, entry string, want ...string) {
	t.Helper()
	if got, err := find(t.Context(), entry); err != nil || !slices.Equal(got, want) {
		t.Errorf("%s: %v, %v; want %v", entry, got, err, want)
	}
}

func wantError(t *testing.T, what string, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("%.200s: %v; want %q and no secret", what, err, want)
	}
}

func TestNamesYieldEveryAddress(t *testing.T) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	records := map[uint16][]string{dns.TypeA: {"A 127.0.0.2", "A 127.0.0.3"}, dns.TypeAAAA: {"AAAA ::1"}}
	server := &dns.Server{PacketConn: conn, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, request *dns.Msg) {
		reply := new(dns.Msg).SetRcode(request, dns.RcodeNameError)
		if question := request.Question[0]; question.Name == "servers.test." {
			reply.Rcode = dns.RcodeSuccess
			for _, text := range records[question.Qtype] {
				record, _ := dns.NewRR(question.Name + " " + text)
				reply.Answer = append(reply.Answer, record)
			}
		}
		_ = w.WriteMsg(reply)
	})}
	go func() { _ = server.ActivateAndServe() }()

	f, _ := New([]string{"gone.test.", "servers.test.", "127.0.0.2", "127.0.0.4:9", "[::1]:9", "::1"}, nil)
	f.Resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", conn.LocalAddr().String())
	}}
	got, err := f.Find(t.Context(), 8301)
	if want := []string{"127.0.0.2:8301", "127.0.0.3:8301", "127.0.0.4:9", "[::1]:8301", "[::1]:9"}; !slices.Equal(got, want) {
		t.Errorf("found %v, want %v", got, want)
	}
	wantError(t, "the unknown name", err, "gone.test")
}

func TestProgram(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("it needs a Unix shell")
	}
	script := func(text string) string { return "exec=sh -c " + strconv.Quote(text) }
	wantFound(t, script(`printf '127.0.0.2\r\n127.0.0.3:9\t::1 '`), "127.0.0.2:8301", "127.0.0.3:9", "[::1]:8301")
	for entry, want := range map[string]string{
		script(`echo 127.0.0.2; echo "bad key $0" >&2; exit 3`) + " " + secret: `exit status 3: "bad key <hidden>"`,
		script("echo 127.0.0.2 " + secret):                                     "word 2 of its output",
		"exec=echo $HOME;":                                                     "word 1 of its output",
		"exec=true":                                                            "printed no address",
		"exec=yes 127.0.0.2":                                                   "printed more than",
		"exec=/no/such/program " + secret:                                      "no such file",
	} {
		_, err := find(t.Context(), entry)
		wantError(t, entry, err, want)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := find(ctx, "exec=sleep 1000")
	wantError(t, "a program that hangs", err, "did not finish")
}

const tagged = "provider=aws tag_key=role tag_value=server "

var badEntries = map[string]string{
	"exec= ":                                    "names no program",
	`exec=find "` + secret:                      "word 2 after exec= is not properly quoted",
	"provider=gce key=" + secret:                "the only provider is aws",
	"provider=aws tag_key=role":                 "needs tag_key and tag_value",
	tagged + "secret_key=" + secret:             `no key "secret_key"`,
	tagged + "secret_access_key= " + secret:     "part 5",
	tagged + "secret_access_key=" + secret:      "go together",
	tagged + `session_token="` + secret + `"x`:  `"session_token" is not properly quoted`,
	tagged + "TAG_KEY=other":                    `"tag_key" twice`,
	tagged + "addr_type=" + secret:              "addr_type must be",
	tagged + "region=a.example/":                "region must be",
	tagged + "endpoint=http://u:s3cret@[::1]:1": "endpoint must be",
	tagged + strings.Repeat(" ", maxEntry):      "limit",
}

func TestBadEntriesAreRefusedAtStart(t *testing.T) {
	for entry, want := range badEntries {
		_, err := New(nil, []acl.Secret{acl.Secret(entry)})
		wantError(t, entry, err, want)
	}
}

// FuzzParse only parses: it runs no program and sends nothing.
func FuzzParse(f *testing.F) {
	for entry := range badEntries {
		f.Add(entry)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if s, err := parse(text); (s == nil) == (err == nil) {
			t.Fatalf("parse(%q) = %v, %v", text, s, err)
		}
		if text == "" || len(text) > maxEntry/8 {
			return
		}
		s, err := parse("provider=aws tag_value=" + strconv.Quote(text) + " tag_key=role")
		if err != nil || s.(*ec2).tagValue != text {
			t.Fatalf("%q does not survive quoting: %v", text, err)
		}
	})
}
