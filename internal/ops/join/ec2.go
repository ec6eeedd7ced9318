package join

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"muster/internal/acl"
	"muster/internal/lib/pattern"
)

const (
	maxPages    = 100
	maxPageSize = 32 << 20
)

// An ec2 finds the running instances that have a tag.
type ec2 struct {
	region, tagKey, tagValue, addrType, endpoint string
	keyID, secretKey, sessionToken               acl.Secret

	loaded *aws.Config // kept, because it caches credentials
}

var (
	regionName = pattern.New(`^[a-z0-9-]{1,40}$`)
	errorCode  = pattern.New(`^[\w.]{1,64}$`)
)

func parseEC2(values map[string]string) (source, error) {
	take := func(key string) string {
		defer delete(values, key)
		return values[key]
	}
	e := &ec2{
		region: take("region"), tagKey: take("tag_key"), tagValue: take("tag_value"), endpoint: take("endpoint"),
		addrType: strings.ToLower(cmp.Or(take("addr_type"), "private_v4")),
		keyID:    acl.Secret(take("access_key_id")), secretKey: acl.Secret(take("secret_access_key")), sessionToken: acl.Secret(take("session_token")),
	}
	endpoint, badEndpoint := url.Parse(e.endpoint)
	switch {
	case len(values) > 0:
		return nil, fmt.Errorf("provider=aws has no key %q; it takes region, tag_key, tag_value, addr_type, access_key_id, secret_access_key, session_token and endpoint",
			slices.Min(slices.Collect(maps.Keys(values))))
	case e.tagKey == "" || e.tagValue == "":
		return nil, errors.New("provider=aws needs tag_key and tag_value")
	case !slices.Contains([]string{"private_v4", "public_v4", "public_v6"}, e.addrType):
		return nil, errors.New("provider=aws: addr_type must be private_v4, public_v4 or public_v6")
	case e.region != "" && !regionName.MatchString(e.region):
		return nil, errors.New("provider=aws: region must be a name such as eu-west-1")
	case (e.keyID == "") != (e.secretKey == ""), e.sessionToken != "" && e.keyID == "":
		return nil, errors.New("provider=aws: access_key_id and secret_access_key go together, and session_token needs both")
	case e.endpoint != "" && (badEndpoint != nil || endpoint.Host == "" || endpoint.User != nil || endpoint.RawQuery != "" ||
		endpoint.Scheme != "https" && endpoint.Scheme != "http"):
		return nil, errors.New("provider=aws: endpoint must be an https:// or http:// URL, without a user or a query")
	}
	return e, nil
}

func (e *ec2) load(ctx context.Context) error {
	options := []func(*config.LoadOptions) error{config.WithLogger(logging.Nop{}), config.WithRegion(e.region)}
	if e.region == "" { // tried after the environment and the profile
		options = append(options, config.WithEC2IMDSRegion())
	}
	if e.keyID != "" {
		static := credentials.NewStaticCredentialsProvider(e.keyID.Reveal(), e.secretKey.Reveal(), e.sessionToken.Reveal())
		options = append(options, config.WithCredentialsProvider(static))
	}
	loaded, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return fmt.Errorf("load the region and profile: %w", err)
	}
	if !regionName.MatchString(loaded.Region) {
		return errors.New("no valid region: give region=")
	}
	e.loaded = &loaded
	return nil
}

func (e *ec2) hosts(ctx context.Context) ([]string, error) {
	addresses, err := e.list(ctx)
	if err != nil {
		return nil, fmt.Errorf("provider=aws: %w", err)
	}
	return addresses, nil
}

func (e *ec2) list(ctx context.Context) (addresses []string, err error) {
	if e.loaded == nil {
		if err := e.load(ctx); err != nil {
			return nil, err
		}
	}
	query := url.Values{
		"Action": {"DescribeInstances"}, "Version": {"2016-11-15"}, "MaxResults": {"500"},
		"Filter.1.Name": {"tag:" + e.tagKey}, "Filter.1.Value.1": {e.tagValue},
		"Filter.2.Name": {"instance-state-name"}, "Filter.2.Value.1": {"running"},
	}
	for range maxPages {
		page, err := e.describe(ctx, query.Encode())
		if err != nil {
			return nil, err
		}
		for _, instance := range page.Instances {
			if address := instance.address(e.addrType); address != "" {
				addresses = append(addresses, address)
			}
		}
		switch {
		case len(addresses) > MaxAddresses:
			return nil, fmt.Errorf("more than %d instances have the tag", MaxAddresses)
		case page.NextToken != "":
			query.Set("NextToken", page.NextToken)
		case len(addresses) == 0:
			return nil, fmt.Errorf("no running instance in %s has the tag %q with that value and a %s address", e.loaded.Region, e.tagKey, e.addrType)
		default:
			return addresses, nil
		}
	}
	return nil, fmt.Errorf("the list of instances has more than %d pages", maxPages)
}

type page struct {
	Instances []instance `xml:"reservationSet>item>instancesSet>item"`
	NextToken string     `xml:"nextToken"`
	ErrorCode string     `xml:"Errors>Error>Code"`
}

type instance struct {
	Private string   `xml:"privateIpAddress"`
	Public  string   `xml:"ipAddress"`
	V6      []string `xml:"networkInterfaceSet>item>ipv6AddressesSet>item>ipv6Address"`
}

func (i instance) address(addrType string) string {
	switch addrType {
	case "public_v4":
		return i.Public
	case "public_v6":
		return cmp.Or(i.V6...)
	}
	return i.Private
}

func (e *ec2) url() string {
	domain := "amazonaws.com"
	if strings.HasPrefix(e.loaded.Region, "cn-") {
		domain += ".cn"
	}
	return cmp.Or(e.endpoint, aws.ToString(e.loaded.BaseEndpoint), "https://ec2."+e.loaded.Region+"."+domain+"/")
}

// describe fetches one page. Of AWS's errors it passes on the code alone: their
// text can quote the signed request, or the output of a credential_process.
func (e *ec2) describe(ctx context.Context, query string) (p page, err error) {
	keys, err := e.loaded.Credentials.Retrieve(ctx)
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && errorCode.MatchString(refusal.ErrorCode()) {
		return p, fmt.Errorf("AWS gave no credentials: %s", refusal.ErrorCode())
	} else if err != nil {
		return p, errors.New("found no credentials in the entry, the environment, the shared files or the instance's role")
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url(), strings.NewReader(query))
	if err != nil {
		return p, err
	}
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded; charset=utf-8")
	sum := sha256.Sum256([]byte(query))
	if err := v4.NewSigner().SignHTTP(ctx, keys, request, hex.EncodeToString(sum[:]), "ec2", e.loaded.Region, time.Now()); err != nil {
		return p, fmt.Errorf("sign the request: %w", err)
	}
	var client aws.HTTPClient = awshttp.NewBuildableClient()
	if e.loaded.HTTPClient != nil { // it trusts AWS_CA_BUNDLE
		client = e.loaded.HTTPClient
	}
	request.Close = true // the next look-up may be days away
	reply, err := client.Do(request)
	if err != nil {
		return p, err
	}
	defer reply.Body.Close()
	err = xml.NewDecoder(io.LimitReader(reply.Body, maxPageSize)).Decode(&p)
	switch {
	case reply.StatusCode != http.StatusOK && errorCode.MatchString(p.ErrorCode):
		return p, fmt.Errorf("EC2 refused DescribeInstances with %d %s", reply.StatusCode, p.ErrorCode)
	case reply.StatusCode != http.StatusOK:
		return p, fmt.Errorf("EC2 refused DescribeInstances with %d", reply.StatusCode)
	case err != nil:
		return p, fmt.Errorf("read EC2's reply, of at most %d bytes: %w", maxPageSize, err)
	}
	return p, nil
}
